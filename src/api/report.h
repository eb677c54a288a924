// gimbal_report
#pragma once

#include "axes/report/report.h"
#include "gimbal.h"

// Copies the report. Needs no guard.
Status report_handle_new(const Report *report, gimbal_report **handle);
