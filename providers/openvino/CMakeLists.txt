gimbal_add_provider(openvino claim.c library.c partition.c properties.c provider.c
                    ../common/claims.c ../common/options.c ../common/plugin.c)
