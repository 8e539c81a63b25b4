// The C++ face of the pipeline. tests/python/test_pipeline*.py test its ops, readers and epochs.
#include "octavo/data/pipeline.h"

#include "data/pictures.h"
#include "octavo/base/checksum.h"
#include "support/errors.h"
#include "support/temporary_folder.h"

namespace octavo::data {
namespace {

using testing::throws_with;

const Tensor& output(const std::optional<std::vector<Batch>>& batches, size_t index) {
  return std::get<Tensor>(batches.value().at(index).tensor);
}

TEST(Pipeline, ReadsCropsAndNormalizesAndComesBackFromItsStoredForm) {
  const testing::TemporaryFolder folder;
  for (const char* name : {"cat/a.png", "cat/b.png", "dog/c.png"}) {
    folder.write(name, png_of(image_of({9, 7}, 3, {10, 20, 40})));
  }
  Definition train{.batch_size = 2};
  const Port files = train.add({"readers.file", {}, {{"file_root", folder.path().string()}}});
  const Port images = train.add({"decoders.image", {files}});
  const Port crops = train.add({"random_resized_crop", {images}, {{"size", {1, 2}}}});
  const Port mirror = train.add({"random.coin_flip"});
  train.outputs = {
      train.add({"crop_mirror_normalize", {crops}, {{"mean", 4}, {"std", 2}, {"mirror", mirror}}}),
      files.sibling(1)};

  Pipeline pipeline = Pipeline::deserialize(serialize(train));
  EXPECT_EQ(pipeline.batches_per_epoch(), 2);
  for (int epoch = 0; epoch < 2; ++epoch) {
    EXPECT_EQ(output(pipeline.next(), 1), Tensor::of<int32_t>({2, 1}, {0, 0}));
    const auto last = pipeline.next();
    EXPECT_EQ(output(last, 0), Tensor::of<float>({1, 3, 1, 2}, {3, 3, 8, 8, 18, 18}));
    EXPECT_EQ(output(last, 1), Tensor::of<int32_t>({1, 1}, {1}));
    EXPECT_FALSE(pipeline.next());
  }
}

TEST(Pipeline, AsksAFeedForNoMoreThanItsDepthAhead) {
  int64_t asked = 0;
  Definition definition{.prefetch_queue_depth = 3};
  const Feed feed = [&](const FeedRequest& request) {
    ++asked;
    return std::vector<std::vector<Tensor>>{{Tensor::scalar(request.first_sample)}};
  };
  definition.outputs = {definition.add({.op = "external_source", .feed = feed})};
  Pipeline pipeline(definition);
  for (int64_t taken = 0; taken < 5; ++taken) {
    EXPECT_EQ(output(pipeline.run(), 0), Tensor::vector<int64_t>({taken}));
    EXPECT_EQ(asked, taken + 4);
  }
}

TEST(Pipeline, RefusesAPortThatDoesNotExist) {
  Definition definition;
  EXPECT_THAT([&] { Pipeline{definition}; }, throws_with("no outputs"));
  definition.outputs = {definition.add({"random.uniform"}).sibling(1)};
  EXPECT_THAT([&] { Pipeline{definition}; }, throws_with("no output 1"));
  definition.nodes = {{"copy", {{0}}}};
  EXPECT_THAT([&] { Pipeline{definition}; }, throws_with("copy", "earlier node 0"));
}

TEST(Checksum, IsTheStandardsAndCanBeContinued) {
  EXPECT_EQ(crc32c("123456789"), 0xe3069283);
  EXPECT_EQ(crc32c("56789", crc32c("1234")), 0xe3069283);
}

}  // namespace
}  // namespace octavo::data
