/* Lookups in an open GGUF file. */
#ifndef HI_GGUF_H
#define HI_GGUF_H

#include "hi.h"

/* For shards.c, which makes hi_file_open of them. A file owns the shard that follows it, and
 * merge_tensors gives it the tensors of all that follow. */
hi_status open_one_file(const char *path, hi_file **file, hi_error *error);
hi_file **next_shard(hi_file *file);
hi_status merge_tensors(hi_file *first, hi_error *error);

/* NULL when absent. */
const hi_value *find_value(const hi_file *file, const char *key);
const hi_tensor *find_tensor(const hi_file *file, const char *name);

/* Element `index` of a value of any numeric type; NaN for a string or an index past the end. */
double value_number(const hi_value *value, size_t index);

/* The string under `key`; its data is NULL when there is none. */
hi_bytes find_string(const hi_file *file, const char *key);

/* Stops counting a tensor against this process's memory. It is read from the file again if used.
 * Its data must be a file's: memory from malloc would be wiped. */
void release_tensor(const hi_tensor *tensor);

#endif
