// What the commands say of the axes that the options free.
#pragma once

#include "axes/report/report.h"
#include "axes/sizes/check_sizes.h"

Report report_size_check(Arena *arena, const SizeCheck *check, bool is_fix);
Status report_size_probes(Arena *arena, const Model *const *models, int count,
                          const AxesOptions *options, Report *report);

// ---- Shared by the text and the page; all printable

const char *sizes_headline(Arena *arena, const SizeCheck *check);
const char *sizes_evidence(const SizeCheck *check);
// "height,width" without sizes, else "224,160"
const char *column_label(Arena *arena, const Opening *opening, const int64_t *sizes);
// An edit's, or the flag that would settle a doubt; may be empty.
const char *finding_remedy(const Finding *finding);
// Whether it is worth listing: once a repair is out of the question, its edits are not.
bool is_listed(const SizeCheck *check, const Finding *finding);
const char *sizes_fix_command(Arena *arena, const SizeCheck *check);
const char *sizes_page(Arena *arena, const SizeCheck *check);
