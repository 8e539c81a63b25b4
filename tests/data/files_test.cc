// Folders and lists of images, and their labels.
#include "data/pictures.h"
#include "octavo/data/open.h"
#include "support/npy.h"
#include "support/temporary_folder.h"
#include "support/tensors.h"

namespace octavo::data {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using testing::throws_with;
using Labels = std::vector<int64_t>;

class Files : public ::testing::Test {
 protected:
  /// Each is one pixel, whose level is its place in `names`.
  void write_images(const std::vector<std::string>& names) {
    uint8_t level = 0;
    for (const auto& name : names) folder_.write(name, png_of(image_of({1, 1}, 3, {level++})));
  }

  std::unique_ptr<Samples> open(const std::string& name = "") {
    return open_samples(folder_ / name, {&input_, 1}, options_);
  }

  Labels levels(const std::string& name = "") {
    return collect(name, [](const Sample& sample) { return to_vector<int64_t>(sample.inputs[0]); });
  }
  Labels labels(const std::string& name = "") {
    return collect(name, [](const Sample& sample) { return sample.labels; });
  }

  testing::TemporaryFolder folder_;
  Input input_ = {"x", DType::Float32, {kOpen, 1, 1, 1}};
  Options options_ = {.preprocess = "raw"};

 private:
  Labels collect(const std::string& name, Labels (*part)(const Sample&)) {
    Labels all;
    ThreadPool pool(2);
    for_each_sample(*open(name), pool, [&](int64_t /*index*/, const Sample& sample) {
      std::ranges::copy(part(sample), std::back_inserter(all));
    });
    return all;
  }
};

TEST_F(Files, AFolderGivesItsImagesInOrderAndPassesOverTheRest) {
  write_images({"cat/b.JPEG", "cat/deep/a", "dog/a.png", "dog/._a.png", ".git/x.png"});
  folder_.write("README", "photos");
  folder_.write("cat/.DS_Store", "x");
  std::filesystem::create_directory_symlink(folder_.path(), folder_ / "dog/loop");
  EXPECT_THAT(levels(), ElementsAre(0, 1, 2));
  EXPECT_THAT(labels(), ElementsAre(0, 0, 1));
  EXPECT_THAT(levels("dog/a.png"), ElementsAre(2));
}

TEST_F(Files, RawPixelsAreAQuantizedInputsIntegersUnlessTheModelStoresThem) {
  write_images({"a.png", "b.png"});
  const std::string stored_raw = open()->description().preprocessing;
  const auto level_one = [&](DType dtype, const Options& options) {
    input_.integers = {dtype, {0.25F, 8}};
    options_ = options;
    return open()->at(1).inputs[0].values<float>()[0];
  };
  EXPECT_FLOAT_EQ(level_one(DType::UInt8, {.preprocess = "raw"}), 0.25 * (1 - 8));
  EXPECT_FLOAT_EQ(level_one(DType::Int8, {.preprocess = "raw"}), 0.25 * (1 - 128 - 8));
  EXPECT_FLOAT_EQ(level_one(DType::Int8, {.preprocess = "raw", .mean = {128}}),
                  0.25 * (1 - 128 - 8));
  EXPECT_FLOAT_EQ(level_one(DType::Int8, {.preprocess = "unit"}), 1.0 / 255);
  EXPECT_FLOAT_EQ(level_one(DType::UInt8, {.stored_preprocessing = stored_raw}), 1);
}

TEST_F(Files, TheLimitIsSpreadOverTheWholeFolder) {
  write_images({"0", "1", "2", "3", "4", "5", "6", "7", "8"});
  options_.samples = 3;
  EXPECT_THAT(levels(), ElementsAre(0, 3, 6));
  options_.samples = 0;
  EXPECT_THAT([&] { open(); }, throws_with("--samples"));
}

TEST_F(Files, AFixedBatchIsFilledUpWithRepeats) {
  write_images({"a/0", "a/1", "b/2"});
  input_.shape[0] = 2;
  EXPECT_THAT(levels(), ElementsAre(0, 1, 2, 2));
  const Sample last = open()->at(1);
  EXPECT_EQ(last.items, 1);
  EXPECT_EQ(last.repeats, 1);
  EXPECT_THAT(last.labels, ElementsAre(1));
}

TEST_F(Files, ImagesOfDifferentSizesDoNotShareABatch) {
  folder_.write("a.png", png_of(image_of({1, 1}, 3, {0})));
  folder_.write("b.png", png_of(image_of({2, 2}, 3, {0})));
  const auto refuses = throws_with("b.png", "[1,1,2,2]", "[1,1,1,1]", "--shape");
  input_.shape = {2, 1, kOpen, kOpen};
  EXPECT_THAT([&] { open()->at(0); }, refuses);
  input_.shape[0] = kOpen;
  EXPECT_THAT([&] { in_batches(*open(), 2)->at(0); }, refuses);
}

TEST_F(Files, NoDataIsAnError) {
  EXPECT_THAT([&] { open(); }, throws_with("no samples", "no files"));
  EXPECT_THAT([&] { open("missing"); }, throws_with("missing", "No such file"));
  folder_.write("list.txt", "\n\n");
  EXPECT_THAT([&] { open(); }, throws_with("no samples", "only other files"));
  EXPECT_THAT([&] { open("list.txt"); }, throws_with("list.txt", "empty"));
}

TEST_F(Files, ADamagedFileIsNamedAndTheOthersStayReadable) {
  write_images({"a.png", "b.png", "c.png"});
  std::filesystem::resize_file(folder_ / "b.png", 40);
  folder_.write("d.jpg", "<html>404</html>");
  const auto samples = open();
  EXPECT_THAT([&] { samples->at(1); }, throws_with("b.png", "cut off"));
  EXPECT_THAT([&] { samples->at(3); }, throws_with("d.jpg", "expected a JPEG"));
  EXPECT_THAT(to_vector<int>(samples->at(2).inputs[0]), ElementsAre(2));
}

TEST_F(Files, TheLayoutComesFromTheModel) {
  folder_.write("a.png", png_of(image_of({2, 4}, 3, {9})));
  const std::vector<std::pair<Shape, Shape>> cases = {
      {{kOpen, 3, kOpen, kOpen}, {1, 3, 2, 4}},
      {{1, kOpen, kOpen, 3}, {1, 2, 4, 3}},
      {{kOpen, kOpen, 2, 4}, {1, 3, 2, 4}},
      {{1, 2, 4, 1}, {1, 2, 4, 1}},
      {{3, 2, 4}, {3, 2, 4}},
      {{2, 4, 3}, {2, 4, 3}},
      {{kOpen, 2, 4}, {1, 2, 4}},
  };
  input_.dtype = DType::UInt8;
  for (const auto& [declared, expected] : cases) {
    input_.shape = declared;
    const Tensor tensor = open()->at(0).inputs[0];
    EXPECT_EQ(tensor.shape(), expected);
    EXPECT_THAT(to_vector<int>(tensor), ::testing::Each(9));
  }
  input_.shape = {1, 784};
  EXPECT_THAT([&] { open(); }, throws_with("'x' is [1,784]", ".npy"));
  input_.shape = {kOpen, kOpen, kOpen, kOpen};
  EXPECT_THAT([&] { open(); }, throws_with("--shape"));
  input_.shape = {1, 3, 8, 8};
  EXPECT_THAT([&] { open()->at(0); }, throws_with("a.png", "2 high and 4 wide", "--fit"));
}

TEST_F(Files, AListGivesTheSameHoweverItWasSaved) {
  write_images({"set/my cat.png", "set/b, 2.png"});
  for (const char* text : {
           "my cat.png 7\nb, 2.png 0",
           "\xef\xbb\xbfmy cat.png 7\r\n\r\nb, 2.png 0\r\n",
           "  my cat.png\t7 \r./b, 2.png   0\r",
           "my cat.png,7.0\n,\n\"b, 2.png\",0\n",
           "..\\set\\my cat.png 007\nb, 2.png;0\n",
       }) {
    folder_.write("set/list.txt", text);
    EXPECT_THAT(levels("set/list.txt"), ElementsAre(0, 1)) << text;
    EXPECT_THAT(labels("set/list.txt"), ElementsAre(7, 0)) << text;
  }
  folder_.write("set/list.txt", "b, 2.png\nmy cat.png\n");
  EXPECT_THAT(levels("set/list.txt"), ElementsAre(1, 0));
  EXPECT_FALSE(open("set/list.txt")->description().labelled);
  folder_.write("set/list.txt", "my cat.png 1\r\n\r\ngone.png 2\r\n");
  EXPECT_THAT([&] { open("set/list.txt"); }, throws_with("line 3", "set/gone.png'"));
}

TEST_F(Files, FoldersAreClassesOnlyWhereThatIsCertain) {
  struct Case {
    std::vector<std::string> files;
    int64_t class_count;
    int64_t offset;
    Labels expected;
    std::string doubt;
  };
  const std::vector<Case> cases = {
      {{"a/x", "b/x"}, 2, 0, {0, 1}},
      {{"a/x", "b/x"}, 3, 1, {1, 2}},
      {{"a/x", "b/x"}, 10, 0, {}, "2 class folders"},
      {{"207/x", "3/x"}, 1000, 0, {207, 3}},
      {{"1/x", "2/x"}, 2, 0, {0, 1}},
      {{"1/x", "10/x", "2/x"}, 3, 0, {}, "either order"},
      {{"2019/x", "2020/x"}, 10, 0, {}, "label 2019"},
      {{"a/x", "b/x", "x"}, 2, 0, {}, "has no label"},
  };
  for (size_t i = 0; i < cases.size(); ++i) {
    const std::string root = std::to_string(i) + "/";
    for (const std::string& file : cases[i].files) write_images({root + file});
    options_.class_count = cases[i].class_count;
    options_.label_offset = cases[i].offset;
    EXPECT_EQ(labels(root), cases[i].expected) << i;
    EXPECT_THAT(open(root)->description().why_unlabelled, HasSubstr(cases[i].doubt)) << i;
  }
}

TEST_F(Files, AClassesFileMapsNames) {
  write_images({"n1/x", "sea lion/x"});
  options_.class_count = 3;
  options_.classes =
      folder_.write("classes.txt", "sea lion\r\nn0 tench\r\nn1 hen, chicken\r\n\r\n");
  EXPECT_THAT(labels(), ElementsAre(2, 0));
  folder_.write("list.txt", "n1/x n0\n");
  EXPECT_THAT(labels("list.txt"), ElementsAre(1));
  folder_.write("classes.txt", "sea lion 2\nn1 1\n");
  EXPECT_THAT(labels(), ElementsAre(1, 2));

  for (const auto& [text, problem] :
       {std::pair("n1\nsea lion\n", "names 2 classes"), std::pair("a\nb\nn1\n", "nowhere"),
        std::pair("n1\nn1\nsea lion\n", "more than once"),
        std::pair("n1 3\nsea lion 0", "label 3")}) {
    folder_.write("classes.txt", text);
    EXPECT_THAT([&] { open(); }, throws_with(problem));
  }
}

TEST_F(Files, EachArrayFileIsOneCall) {
  input_.shape = {kOpen, kOpen};
  folder_.write("a.npy", testing::npy(Tensor::of<float>({2, 1}, {1, 2})));
  folder_.write("b.npy", testing::npy(Tensor::of<double>({1, 3}, {3, 4, 5})));
  EXPECT_THAT([&] { open(); }, throws_with("--preprocess is for image files"));
  options_ = {};
  EXPECT_THAT(levels(), ElementsAre(1, 2, 3, 4, 5));
  EXPECT_EQ(open()->size(), 2);
  EXPECT_EQ(open()->at(0).items, 2);
  write_images({"plot.png"});
  EXPECT_THAT([&] { open(); }, throws_with("plot.png", "a.npy"));
}

}  // namespace
}  // namespace octavo::data
