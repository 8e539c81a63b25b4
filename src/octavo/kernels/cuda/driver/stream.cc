#include "octavo/kernels/cuda/driver/stream.h"

#include <utility>

#include "octavo/kernels/cuda/driver/status.h"

namespace octavo::cuda {
namespace {

using Event = std::shared_ptr<CUevent_st>;

/// An event that comes after all that is now queued on the stream.
Event mark(cudaStream_t stream, unsigned flags) {
  cudaEvent_t created = nullptr;
  check(cudaEventCreateWithFlags(&created, flags));
  Event event(created, cudaEventDestroy);
  check(cudaEventRecord(created, stream));
  return event;
}

/// A CUDA graph in the making.
///
/// While CUDA captures a stream, no thread may wait for the whole GPU, and other libraries do. So
/// our own kernels are added as nodes, and capturing starts only if something else is queued.
class Recorder {
 public:
  explicit Recorder(cudaStream_t stream) : stream_(stream) { check(cudaGraphCreate(&graph_, 0)); }
  Recorder(const Recorder&) = delete;
  Recorder& operator=(const Recorder&) = delete;

  ~Recorder() {
    // The graph of a capture that failed is no longer ours.
    if (!capturing_ || cudaStreamEndCapture(stream_, &graph_) == cudaSuccess) {
      if (graph_ != nullptr) cudaGraphDestroy(graph_);
    }
    cudaGetLastError();
  }

  bool capturing() const { return capturing_; }

  void add(const cudaKernelNodeParams& kernel, bool overlap) {
    cudaGraphNode_t node = nullptr;
    check(cudaGraphAddKernelNode(&node, graph_, nullptr, 0, &kernel));
    const cudaGraphEdgeData early{.from_port = cudaGraphKernelNodePortProgrammatic,
                                  .type = cudaGraphDependencyTypeProgrammatic};
    if (last_ != nullptr)
      check(cudaGraphAddDependencies(graph_, &last_, &node, overlap ? &early : nullptr, 1));
    last_ = node;
  }

  void capture() {
    if (capturing_) return;
    // Relaxed, so that other threads and libraries may go on allocating.
    check(cudaStreamBeginCaptureToGraph(stream_, graph_, last_ != nullptr ? &last_ : nullptr,
                                        nullptr, last_ != nullptr ? 1 : 0,
                                        cudaStreamCaptureModeRelaxed));
    capturing_ = true;
  }

  std::shared_ptr<CUgraphExec_st> finish() {
    if (std::exchange(capturing_, false)) {
      graph_ = nullptr;
      check(cudaStreamEndCapture(stream_, &graph_));
    }
    cudaGraphExec_t made = nullptr;
    check(cudaGraphInstantiate(&made, graph_));
    return {made, cudaGraphExecDestroy};
  }

 private:
  cudaStream_t stream_;
  cudaGraph_t graph_ = nullptr;
  cudaGraphNode_t last_ = nullptr;
  bool capturing_ = false;
};

class DriverStream : public Stream {
 public:
  DriverStream() {
    const DeviceScope scope;
    check(cudaStreamCreateWithFlags(&stream_, cudaStreamNonBlocking));
  }

  ~DriverStream() override {
    const DeviceScope scope;
    cudaStreamSynchronize(stream_);
    cudaStreamDestroy(stream_);
  }

  CudaStream handle() const override { return reinterpret_cast<CudaStream>(for_queueing()); }

  void copy(void* to, const void* from, size_t bytes) override {
    const DeviceScope scope;
    if (bytes > 0) check(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, for_queueing()));
  }

  void fill_with_zeros(void* to, size_t bytes) override {
    const DeviceScope scope;
    if (bytes > 0) check(cudaMemsetAsync(to, 0, bytes, for_queueing()));
  }

  void wait_for(CudaStream other) override {
    const DeviceScope scope;
    if (cudaStreamQuery(native(other)) == cudaSuccess) return;
    check(cudaStreamWaitEvent(stream_, mark(native(other), cudaEventDisableTiming).get()));
  }

  void synchronize() override {
    const DeviceScope scope;
    check(cudaStreamSynchronize(stream_));
  }

  Replay record(const std::function<void()>& work) override {
    const DeviceScope scope;
    Recorder recorder(stream_);
    const auto stop = [](DriverStream* self) { self->recorder_ = nullptr; };
    const std::unique_ptr<DriverStream, decltype(stop)> recording(this, stop);
    recorder_ = &recorder;
    work();
    return [stream = stream_, ready = recorder.finish()] {
      const DeviceScope replay_scope;
      check(cudaGraphLaunch(ready.get(), stream));
    };
  }

  double time(const std::function<void()>& work) override {
    const DeviceScope scope;
    const Event begin = mark(stream_, cudaEventDefault);
    work();
    const Event end = mark(stream_, cudaEventDefault);
    check(cudaEventSynchronize(end.get()));
    float milliseconds = 0;
    check(cudaEventElapsedTime(&milliseconds, begin.get(), end.get()));
    return milliseconds / 1000.0;
  }

  void queue(const cudaKernelNodeParams& kernel, bool overlap) {
    if (recorder_ != nullptr && !recorder_->capturing()) return recorder_->add(kernel, overlap);
    cudaLaunchAttribute early{.id = cudaLaunchAttributeProgrammaticStreamSerialization};
    early.val.programmaticStreamSerializationAllowed = 1;
    const cudaLaunchConfig_t config{kernel.gridDim, kernel.blockDim, kernel.sharedMemBytes,
                                    stream_,        &early,          overlap ? 1U : 0U};
    check(cudaLaunchKernelExC(&config, kernel.func, kernel.kernelParams));
  }

 private:
  cudaStream_t for_queueing() const {
    if (recorder_ != nullptr) recorder_->capture();
    return stream_;
  }

  cudaStream_t stream_ = nullptr;
  Recorder* recorder_ = nullptr;
};

}  // namespace

std::unique_ptr<Stream> open_stream() { return std::make_unique<DriverStream>(); }

void queue_kernel(Stream& stream, const cudaKernelNodeParams& kernel, bool overlap) {
  static_cast<DriverStream&>(stream).queue(kernel, overlap);
}

}  // namespace octavo::cuda
