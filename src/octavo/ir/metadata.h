// The keys of `Graph::metadata` that Octavo itself reads.
#pragma once

namespace octavo {

/// How images are prepared for the model.
inline constexpr auto kPreprocessingKey = "octavo.preprocessing";
/// "fp16" if the source stored its float weights so. Writers then do the same.
inline constexpr auto kWeightsKey = "octavo.weights";
/// The key of the signature that the graph was read from, unless that is the default one.
inline constexpr auto kSignatureKey = "octavo.signature";

}  // namespace octavo
