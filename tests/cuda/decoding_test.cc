// The host takes over any file that the GPU finds irregular, and gives the same pixels. So only a
// test from inside can tell that the GPU's decoder did the work.
#include <array>

#include "data/pictures.h"
#include "octavo/data/decoders/decode.h"
#include "octavo/data/gpu/chain.h"
#include "octavo/data/gpu/collector.h"
#include "support/tensors.h"

namespace octavo::data {
namespace {

TEST(GpuDecoding, NeedsNoHelpWithAnOrdinaryJpeg) {
  testing::Random random(1);
  for (const Size size : {Size{8, 8}, {97, 131}, {150, 33}}) {
    const Tensor noise = testing::random_tensor(random, {1001}, DType::UInt8, 0, 255);
    std::string file = jpeg_of(image_of(size, 3, to_vector<uint8_t>(noise)), false);
    const std::vector<uint8_t> expected = pixels_of(decode_image(file));
    const Tensor bytes = Tensor::borrow(DType::UInt8, {std::ssize(file)}, file.data());
    const Value value = ImagePlan(JpegSource{bytes, read_jpeg_header(file)});
    Staging staging(std::make_shared<ChunkPool>());
    ASSERT_TRUE(
        std::holds_alternative<cuda::DecodeJpeg>(make_chain(value, false, staging).tasks.front()));

    const std::unique_ptr<Collector> collector = gpu_collectors()(1);
    collector->put(0, value);
    std::ranges::fill(file, '\0');  // The host could not decode it now.
    constexpr std::array<int64_t, 1> kPlaces = {0};
    collector->flush(kPlaces);
    collector->confirm(0);
    const Tensor found = std::get<CudaTensor>(collector->finish(kPlaces).tensor).to_host();
    EXPECT_EQ(to_vector<uint8_t>(found), expected);
  }
}

}  // namespace
}  // namespace octavo::data
