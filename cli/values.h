// The values of options, from what users type. Each throws an InputError that says what it
// expected.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "octavo/tensor.h"

namespace octavo::cli {

/// In decimal, whatever zeros it starts with.
int64_t parse_integer(std::string_view text, int64_t least, int64_t most);
double parse_number(std::string_view text);
/// A number, or true or false.
double parse_scalar(std::string_view text);
/// Numbers between commas or spaces, in brackets or not.
std::vector<float> parse_numbers(std::string_view text);
/// The words between commas.
std::vector<std::string> parse_names(std::string_view text);
/// "1x3x224x224" or "1,3,224,224", where "?" or -1 leaves a size open.
Shape parse_shape(std::string_view text);
/// NAME=VALUE, split at the last "=". `example` goes into the message if there is none.
std::pair<std::string, std::string> parse_assignment(std::string_view text,
                                                     std::string_view example);

}  // namespace octavo::cli
