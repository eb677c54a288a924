// What becomes of ONNX Runtime's options for TensorRT. Those that allow a narrower type are hints,
// since an engine may always compute in the model's own.
#include "tensorrt/options.h"

const OptionKeys tensorrt_keys = {
    .acting = "device_id trt_max_workspace_size trt_profile_min_shapes trt_profile_opt_shapes "
              "trt_profile_max_shapes",
    .hints = "trt_fp16_enable trt_bf16_enable trt_int8_enable trt_int8_calibration_table_name "
             "trt_int8_use_native_calibration_table trt_layer_norm_fp32_fallback "
             "trt_max_partition_iterations trt_min_subgraph_size trt_dla_core "
             "trt_engine_cache_enable trt_engine_cache_path trt_engine_cache_prefix "
             "trt_engine_hw_compatible trt_timing_cache_enable trt_timing_cache_path "
             "trt_force_timing_cache trt_force_sequential_engine_build "
             "trt_context_memory_sharing_enable trt_detailed_build_log trt_build_heuristics_enable "
             "trt_sparsity_enable trt_builder_optimization_level trt_auxiliary_streams "
             "trt_tactic_sources trt_cuda_graph_enable trt_preview_features "
             "trt_onnx_model_folder_path trt_ep_context_embed_mode trt_ep_context_file_path "
             "trt_engine_decryption_lib_path trt_load_user_initializer",
    .refused = "user_compute_stream has_user_compute_stream trt_dla_enable trt_dump_subgraphs "
               "trt_dump_ep_context_model trt_engine_decryption_enable "
               "trt_weight_stripped_engine_enable trt_extra_plugin_lib_paths "
               "trt_op_types_to_exclude trt_onnx_bytestream trt_onnx_bytestream_size "
               "trt_external_data_bytestream trt_external_data_bytestream_size"};
