#include "octavo/data/sources/files.h"

#include <memory>
#include <utility>

#include "octavo/base/error.h"
#include "octavo/base/file.h"
#include "octavo/data/decoders/decode.h"
#include "octavo/data/preprocess/preprocessor.h"
#include "octavo/data/sources/labels.h"
#include "octavo/data/sources/table.h"

namespace octavo::data {
namespace {

using Files = std::shared_ptr<const std::vector<ListedFile>>;

/// A source that lacks only `read`, and its files.
std::pair<Source, Files> source_of(Listing listing, const Options& options) {
  Source source{.size = std::ssize(listing.files),
                .labels = labels_or_reason(1, [&] { return labels_of(listing, options); })};
  const auto files = std::make_shared<const std::vector<ListedFile>>(std::move(listing.files));
  source.name = [files](int64_t index) { return fmt::format("'{}'", (*files)[index].path); };
  return {std::move(source), files};
}

const TensorInfo& image_input(const Binding& binding) {
  const std::vector<TensorInfo>& inputs = binding.fed();
  if (inputs.size() > 1) {
    fail(
        "images feed one input, and the model has {}, such as '{}' and '{}'; fix scalar inputs "
        "with "
        "--set NAME=VALUE, or give the data as .npz",
        inputs.size(), inputs[0].name, inputs[1].name);
  }
  return inputs.front();
}

}  // namespace

Source image_files(Listing listing, const Binding& binding, const Options& options) {
  check_options(options, true);
  const Preprocessor preprocessor(image_input(binding), options);
  auto [source, files] = source_of(std::move(listing), options);
  source.entry = preprocessor.has_batch_axis() ? Entry::Item : Entry::Unbatched;
  source.preprocessing = to_json(preprocessor.recipe());
  source.read = [files = files, preprocessor](int64_t index) {
    const Image image = decode_image(read_file((*files)[index].path));
    return std::vector{preprocessor(image)};
  };
  return std::move(source);
}

Source array_files(Listing listing, const Binding& binding, const Options& options) {
  check_options(options, false);
  auto [source, files] = source_of(std::move(listing), options);
  source.entry = Entry::Batch;
  source.read = [files = files, binding](int64_t index) {
    return open_table((*files)[index].path).read_call(binding);
  };
  if (open_table(files->front().path).has_labels()) {
    source.labels = [files = files, options, name = source.name](int64_t index) {
      return with_context(name(index),
                          [&] { return open_table((*files)[index].path).labels(options); });
    };
  }
  return std::move(source);
}

}  // namespace octavo::data
