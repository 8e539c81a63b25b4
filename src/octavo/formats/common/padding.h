#pragma once

#include "octavo/formats/common/term.h"

namespace octavo {

/// x with the window's padding put around it. Automatic padding is worked out from x's sizes.
Term with_padding(Term x, const Window& window, Term fill, Layout layout = Layout::ChannelsLast);

}  // namespace octavo
