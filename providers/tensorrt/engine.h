// A loaded engine, which does one run at a time. This code has never been run on TensorRT.
//
// One context serves all shapes and threads: each would cost device memory, and TensorRT's header
// wants a profile of its own for each that runs at the same time.
#pragma once

#include <string_view>

#include "tensorrt/device.h"
#include "tensorrt/errors.h"
#include "tensorrt/ranges.h"

bool has_open_axes(const gimbal_operand *operand);
Shape shape_of(const gimbal_tensor *tensor);

class Engine {
public:
  // Throws unless the plan's inputs and outputs are those of the partition.
  Engine(std::string_view plan, const gimbal_partition &partition);

  // The ranges that it was built for.
  Profile profile() const;
  // Returns when the stream has finished, even if it throws.
  void run(const gimbal_schedule &schedule, void *const *inputs, void *const *outputs,
           CUstream stream);

private:
  static constexpr size_t ALIGNMENT = 256; // Of every address that TensorRT is given
  struct alignas(ALIGNMENT) HostBlock {
    char bytes[ALIGNMENT];
  };

  struct Port {
    const gimbal_operand *operand;
    bool is_on_host; // TensorRT may compute an output there, if it follows from shapes alone
    Shape shape;     // The one that the context has, if `has_shapes`
    void *address;   // The one that the context has: the caller's, or else one of the next two
    Buffer aligned;
    std::vector<HostBlock> on_host;
  };

  Port make_port(const gimbal_operand *operand, nvinfer1::TensorIOMode mode) const;
  void set_shapes(const gimbal_schedule &schedule);
  void set_address(Port &port, void *buffer, size_t bytes);
  void queue_run(const gimbal_schedule &schedule, void *const *inputs, void *const *outputs,
                 CUstream stream);

  // These are destroyed from the last to the first, as TensorRT demands.
  std::vector<Port> input_ports, output_ports;
  Buffer workspace;
  std::unique_ptr<nvinfer1::IRuntime> runtime;
  std::unique_ptr<nvinfer1::ICudaEngine> engine;
  std::unique_ptr<nvinfer1::IExecutionContext> context;
  bool has_shapes = false;
};
