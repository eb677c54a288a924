// The devices that a client can list and choose from: one for each provider that can be used.
#pragma once

#include "status.h"

const OrtEpDevice *cpu_device(void);
// Adds the providers that the policy chooses for this model, unless the client has appended any.
OrtStatus *apply_device_policy(const OrtSessionOptions *options, const gimbal_signature *model,
                               gimbal_options *translated);
