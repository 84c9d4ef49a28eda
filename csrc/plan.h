/* Turns an engine's options into its sizes, so that the weights and the KV cache fit in memory. */
#ifndef HI_PLAN_H
#define HI_PLAN_H

#include "batch.h"

hi_status make_plan(const hi_model *model, hi_engine_options options, hi_plan *plan,
                    batch_limits *limits, hi_error *error);

#endif
