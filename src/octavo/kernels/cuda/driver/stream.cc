#include "octavo/kernels/cuda/driver/stream.h"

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

  CudaStream handle() const override { return reinterpret_cast<CudaStream>(stream_); }

  void copy(void* to, const void* from, size_t bytes) override {
    const DeviceScope scope;
    if (bytes > 0) check(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, stream_));
  }

  void fill_with_zeros(void* to, size_t bytes) override {
    const DeviceScope scope;
    if (bytes > 0) check(cudaMemsetAsync(to, 0, bytes, stream_));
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
    // Relaxed, so that other threads and libraries may go on allocating.
    check(cudaStreamBeginCapture(stream_, cudaStreamCaptureModeRelaxed));
    cudaGraph_t captured = nullptr;
    try {
      work();
    } catch (...) {
      if (cudaStreamEndCapture(stream_, &captured) == cudaSuccess) cudaGraphDestroy(captured);
      throw;
    }
    check(cudaStreamEndCapture(stream_, &captured));
    const std::shared_ptr<CUgraph_st> graph(captured, cudaGraphDestroy);
    cudaGraphExec_t made = nullptr;
    check(cudaGraphInstantiate(&made, captured));
    return [stream = stream_, ready = std::shared_ptr<CUgraphExec_st>(made, cudaGraphExecDestroy)] {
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

 private:
  cudaStream_t stream_ = nullptr;
};

}  // namespace

std::unique_ptr<Stream> open_stream() { return std::make_unique<DriverStream>(); }

}  // namespace octavo::cuda
