// What quantize and compare say. Reports live in the arena.
#pragma once

#include "axes/report/report.h"
#include "quantize/quantize.h"

typedef struct {
  const Model *original;
  Method method;
  size_t sample_count; // 0 for made-up inputs
  Verdict verdict;
} QuantizeSummary;

Report report_quantization(Arena *arena, const QuantizeSummary *summary,
                           const Quantized *quantized);
Report report_comparison(Arena *arena, const Comparison *comparison);
