/* Lookups in an open GGUF file. */
#ifndef HI_GGUF_H
#define HI_GGUF_H

#include "hi.h"

/* NULL when absent. */
const hi_value *find_value(const hi_file *file, const char *key);
const hi_tensor *find_tensor(const hi_file *file, const char *name);

/* Element `index` of a value of any numeric type; NaN for a string or an index past the end. */
double value_number(const hi_value *value, size_t index);

/* The string under `key`; its data is NULL when there is none. */
hi_bytes find_string(const hi_file *file, const char *key);

/* Stops counting a tensor against this process's memory. It is read from the file again if used. */
void release_tensor(const hi_tensor *tensor);

#endif
