#include "octavo/base/error.h"

namespace octavo {

void internal_error(std::string_view what) {
  throw Error(fmt::format("internal error: {}. This is a bug in Octavo; please report it.", what));
}

void rethrow_in(std::string_view context) {
  const auto prefixed = [&](const Error& error) {
    return fmt::format("{}: {}", context, error.what());
  };
  try {
    throw;
  } catch (const InputError& error) {
    throw InputError(prefixed(error));
  } catch (const UnsupportedError& error) {
    throw UnsupportedError(prefixed(error));
  } catch (const Error& error) {
    throw Error(prefixed(error));
  }
}

}  // namespace octavo
