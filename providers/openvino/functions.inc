// The functions that are used of OpenVINO's C library, without the prefix "ov_". A test checks
// these lines against OpenVINO's own headers.
FUNCTION(const char *, get_last_err_msg, void)
FUNCTION(const char *, get_error_info, ov_status_e)
FUNCTION(void, free, const char *)
FUNCTION(ov_status_e, core_create, ov_core_t **)
FUNCTION(void, core_free, ov_core_t *)
FUNCTION(ov_status_e, core_set_property, const ov_core_t *, const char *, ...)
FUNCTION(ov_status_e, core_get_property, const ov_core_t *, const char *, const char *, char **)
FUNCTION(ov_status_e, core_read_model_from_memory_buffer, const ov_core_t *, const char *, size_t,
         const ov_tensor_t *, ov_model_t **)
FUNCTION(ov_status_e, core_compile_model, const ov_core_t *, const ov_model_t *, const char *,
         size_t, ov_compiled_model_t **, ...)
FUNCTION(ov_status_e, model_reshape_by_port_indexes, const ov_model_t *, const size_t *,
         const ov_partial_shape_t *, size_t)
FUNCTION(ov_status_e, model_const_input_by_index, const ov_model_t *, size_t,
         ov_output_const_port_t **)
FUNCTION(ov_status_e, model_const_output_by_index, const ov_model_t *, size_t,
         ov_output_const_port_t **)
FUNCTION(void, model_free, ov_model_t *)
FUNCTION(ov_status_e, port_get_element_type, const ov_output_const_port_t *, ov_element_type_e *)
FUNCTION(void, output_const_port_free, ov_output_const_port_t *)
FUNCTION(ov_status_e, compiled_model_create_infer_request, const ov_compiled_model_t *,
         ov_infer_request_t **)
FUNCTION(void, compiled_model_free, ov_compiled_model_t *)
FUNCTION(ov_status_e, infer_request_set_input_tensor_by_index, ov_infer_request_t *, size_t,
         const ov_tensor_t *)
FUNCTION(ov_status_e, infer_request_set_output_tensor_by_index, ov_infer_request_t *, size_t,
         const ov_tensor_t *)
FUNCTION(ov_status_e, infer_request_get_output_tensor_by_index, const ov_infer_request_t *, size_t,
         ov_tensor_t **)
FUNCTION(ov_status_e, infer_request_infer, ov_infer_request_t *)
FUNCTION(void, infer_request_free, ov_infer_request_t *)
FUNCTION(ov_status_e, tensor_create_from_host_ptr, ov_element_type_e, ov_shape_t, void *,
         ov_tensor_t **)
FUNCTION(ov_status_e, tensor_get_byte_size, const ov_tensor_t *, size_t *)
FUNCTION(ov_status_e, tensor_data, const ov_tensor_t *, void **)
FUNCTION(void, tensor_free, ov_tensor_t *)
