// The host's part in decoding a JPEG on the GPU.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

#include "octavo/data/image/image.h"
#include "octavo/kernels/cuda/images/jpeg.h"

namespace octavo::data {

struct JpegScan {
  cuda::JpegFrame frame;
  cuda::JpegTables tables{};
  int32_t interval_units = 0;  ///< Between two restarts; or all of them.
  std::string_view data;       ///< From the first code to the end of the file.
};

/// For a file that `read_jpeg_header` has accepted. Nothing unless it has a form that the GPU
/// decodes: sequential, Huffman-coded, one scan, and grey or YCbCr with chroma at most halved.
std::optional<JpegScan> find_scan(std::string_view file);

/// Copies the coded data without its stuffing and markers, to room for all of `scan.data`. Returns
/// the bit at which each restart interval ends, or none if the markers are not those of a whole
/// scan, or the intervals do not suit the GPU.
std::vector<int32_t> copy_codes(const JpegScan& scan, std::byte* into);

/// A task without its addresses, for `region` of the upright picture.
cuda::DecodeJpeg task_for(const JpegScan& scan, int orientation, Region region);

}  // namespace octavo::data
