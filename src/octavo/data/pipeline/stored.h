// The stored forms: a definition, declared in pipeline.h, and a checkpoint.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "octavo/data/pipeline/program.h"
#include "octavo/data/pipeline/schedule.h"

namespace octavo::data {

/// Whether a text file is meant as a stored definition, though it may be damaged.
bool is_definition(std::string_view text);

/// Changes with whatever decides the batches, and not with threads or prefetching.
uint32_t fingerprint(const Definition& definition, const Program& program);

std::string write_checkpoint(uint32_t fingerprint, Position position);
/// Throws InputError if it is damaged, or has another fingerprint.
Position read_checkpoint(std::string_view text, uint32_t fingerprint);

}  // namespace octavo::data
