#include <zip.h>

#include <numeric>

#include "octavo/base/file.h"
#include "octavo/base/thread_pool.h"
#include "octavo/formats/numpy/npz_reader.h"
#include "octavo/formats/numpy/npz_writer.h"
#include "support/npy.h"
#include "support/temporary_folder.h"
#include "support/tensors.h"

namespace octavo::numpy {
namespace {

using namespace std::string_literals;
using testing::throws_with;

std::string file_with(const std::string& dictionary, const std::string& elements,
                      char version = 1) {
  std::string length(version == 1 ? 2 : 4, '\0');
  length[0] = static_cast<char>(dictionary.size());
  return "\x93NUMPY"s + version + '\0' + length + dictionary + elements;
}

std::string dictionary(const std::string& type, const std::string& shape, bool fortran = false) {
  return fmt::format("{{'descr': {}, 'fortran_order': {}, 'shape': {}, }}\n", type,
                     fortran ? "True" : "False", shape);
}

Tensor counting(const Shape& shape, int32_t first = 0) {
  Tensor tensor(DType::Int32, shape);
  std::iota(tensor.values<int32_t>().begin(), tensor.values<int32_t>().end(), first);
  return tensor;
}

class Numpy : public ::testing::Test {
 protected:
  Array open(const std::string& bytes) { return open_npy(folder_.write("x.npy", bytes)); }

  std::filesystem::path write_zip(const std::string& member, int method) {
    zip_t* zip = zip_open(npz_.c_str(), ZIP_CREATE | ZIP_TRUNCATE, nullptr);
    zip_file_add(zip, "x.npy", zip_source_buffer(zip, member.data(), member.size(), 0), 0);
    zip_set_file_compression(zip, 0, method, 1);
    EXPECT_EQ(zip_close(zip), 0);
    return npz_;
  }

  testing::TemporaryFolder folder_;
  std::filesystem::path npz_ = folder_ / "x.npz";
};

TEST_F(Numpy, ReadsEveryVersionAndByteOrder) {
  const Tensor expected = Tensor::of<int16_t>({2, 1}, {0x0102, -2});
  for (const char version : {1, 2, 3}) {
    EXPECT_EQ(open(file_with(dictionary("'<i2'", "(2, 1)"), "\2\1\xfe\xff", version)).read(),
              expected);
    EXPECT_EQ(open(file_with(dictionary("'>i2'", "(2L, 1L)"), "\1\2\xff\xfe", version)).read(),
              expected);
  }
  EXPECT_EQ(open(file_with(dictionary("'|b1'", "()"), "\1")).read(), Tensor::scalar(true));
  EXPECT_EQ(open(file_with(dictionary("'|b1'", "()"), "\xff")).read(), Tensor::scalar(true));
  EXPECT_EQ(open(file_with(dictionary("'<f4'", "(0, 3)"), "")).read().shape(), (Shape{0, 3}));
}

TEST_F(Numpy, ReadsRowsOfAFortranArray) {
  for (const int32_t rows : {3, 2000}) {  // Columns that are read together, and one by one.
    std::vector<int32_t> stored;
    for (int32_t k = 0; k < 4; ++k) {
      for (int32_t j = 0; j < 2; ++j) {
        for (int32_t i = 0; i < rows; ++i) stored.push_back((i * 8) + (j * 4) + k);
      }
    }
    const Array array = open(file_with(dictionary("'<i4'", fmt::format("({}, 2, 4)", rows), true),
                                       std::string(bytes_of(Tensor::vector(stored)))));
    EXPECT_EQ(array.read(), counting({rows, 2, 4}));
    EXPECT_EQ(array.rows(1, 2), counting({2, 2, 4}, 8));
  }
}

TEST_F(Numpy, RefusesArraysThatAreNotNumbers) {
  for (const auto& [type, word] :
       {std::pair("'|O'", "pickled"), std::pair("'<U5'", "strings"), std::pair("'<c8'", "complex"),
        std::pair("'<M8[s]'", "M8[s]"), std::pair("[('a', '<i4')]", "structured")}) {
    const std::string bytes = file_with(dictionary(type, "(0,)"), "");
    EXPECT_THAT([&] { open(bytes); }, throws_with<UnsupportedError>("x.npy", word));
  }
}

TEST_F(Numpy, RefusesDamagedFiles) {
  const std::string whole = testing::npy(counting({2, 3}));
  for (size_t size = 0; size < whole.size(); ++size) {
    EXPECT_THAT([&] { open(whole.substr(0, size)); }, throws_with("x.npy", "cut off"));
  }
  for (const char* shape : {"(-1,)", "(x,)", "(9999999999, 9999999999)", "(1000000000,)", "3"}) {
    EXPECT_THAT([&] { open(file_with(dictionary("'<f4'", shape), "")); }, throws_with("x.npy"));
  }
}

TEST_F(Numpy, ReadsRowsOfAnArchiveInAnyOrderFromSeveralThreads) {
  ThreadPool pool(3);
  for (const int method : {ZIP_CM_STORE, ZIP_CM_DEFLATE}) {
    const Array array = NpzReader(write_zip(testing::npy(counting({100, 1000})), method)).open("x");
    pool.parallel_for(100, [&](int64_t i, int /*worker*/) {
      const int64_t row = 99 - (i * 37 % 100);
      EXPECT_EQ(array.rows(row, 1), counting({1, 1000}, static_cast<int32_t>(row * 1000)));
    });
  }
}

TEST_F(Numpy, RefusesADamagedArchive) {
  for (const int method : {ZIP_CM_STORE, ZIP_CM_DEFLATE}) {
    std::string bytes = read_file(write_zip(testing::npy(counting({1000})), method));
    bytes[bytes.size() / 2] ^= 1;
    folder_.write("x.npz", bytes);
    EXPECT_THAT([&] { NpzReader(npz_).open("x"); }, throws_with("x.npz", "damaged"));
    folder_.write("x.npz", bytes.substr(0, bytes.size() / 2));
    EXPECT_THAT([&] { NpzReader{npz_}; }, throws_with("x.npz", "cut-off"));
  }
}

TEST_F(Numpy, WriterAppendsAlongTheFirstAxis) {
  NpzWriter writer(npz_);
  for (int32_t call = 0; call < 3; ++call) {
    writer.append("scores:0", counting({call, 5000}, call == 2 ? 5000 : 0));
    writer.append("count", Tensor::scalar(call));
    writer.append("tokens", counting({1, call}));
  }
  writer.commit();

  const NpzReader reader(npz_);
  EXPECT_THAT(reader.names(),
              ::testing::ElementsAre("scores:0", "count", "tokens/0", "tokens/1", "tokens/2"));
  EXPECT_EQ(reader.open("scores:0").read(), counting({3, 5000}));
  EXPECT_EQ(reader.open("count").read(), counting({3}));
  EXPECT_EQ(reader.open("tokens/2").read(), counting({1, 2}));
}

TEST_F(Numpy, WriterReplacesTheFileOnlyOnCommit) {
  folder_.write("x.npz", "earlier");
  NpzWriter(npz_).append("x", counting({2}));
  EXPECT_EQ(read_file(npz_), "earlier");

  NpzWriter writer(npz_);
  writer.append("x", counting({2}));
  writer.commit();
  EXPECT_EQ(NpzReader(npz_).open("x").read(), counting({2}));
  EXPECT_EQ(std::distance(std::filesystem::directory_iterator(folder_.path()), {}), 1);
  EXPECT_THAT([&] { NpzWriter{folder_ / "none/x.npz"}; },
              throws_with("cannot write", "none/x.npz"));
}

}  // namespace
}  // namespace octavo::numpy
