/* A model that is split over several files opens as one, from the path of any of them.
 *
 * The shards are NAME-00001-of-00003.gguf and so on, in one folder. The first holds the metadata,
 * and each says which it is. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "base.h"
#include "gguf.h"

enum { MAX_SHARDS = UINT16_MAX, ENDING = sizeof "-00001-of-00003.gguf" - 1 };

typedef struct {
    char *path; /* of one shard after another */
    int count;
    hi_error *error;
} shards;

static double number_at(const hi_file *file, const char *key) {
    const hi_value *value = find_value(file, key);
    return value ? value_number(value, 0) : NAN;
}

static void write_ending(char *out, uint16_t number, uint16_t count) {
    snprintf(out, ENDING + 1, "-%05d-of-%05d.gguf", number, count);
}

static bool ends_with(const char *path, const char *ending) {
    return path && strlen(path) >= ENDING && strcmp(path + strlen(path) - ENDING, ending) == 0;
}

/* A link may have a name of its own, or may be what gives a nameless blob the shard's name. */
static hi_status find_shards(shards *s, const char *path, const hi_file *given) {
    double count = number_at(given, "split.count"), index = number_at(given, "split.no");
    if (count > MAX_SHARDS)
        return FAIL(s->error, HI_ERROR_DAMAGED, "it claims %g shards; the limit is %d", count,
                    MAX_SHARDS);
    if (!(index >= 0 && index < count))
        return FAIL(s->error, HI_ERROR_DAMAGED,
                    "it is one of %g shards, but split.no does not say which", count);
    char ending[ENDING + 1];
    s->count = (int)count;
    write_ending(ending, (uint16_t)(index + 1), (uint16_t)s->count);
    s->path = ends_with(path, ending) ? strdup(path) : realpath(path, NULL);
    if (ends_with(s->path, ending)) return HI_OK;
    return FAIL(s->error, HI_ERROR_IO,
                "it is one of %d shards, and its name must end in %s for the others to be found",
                s->count, ending);
}

static hi_status open_shard(shards *s, int index, hi_file **out) {
    write_ending(s->path + strlen(s->path) - ENDING, (uint16_t)(index + 1), (uint16_t)s->count);
    const char *slash = strrchr(s->path, '/'), *name = slash ? slash + 1 : s->path;
    if (strlen(name) > 120) name += strlen(name) - 120; /* the message must keep its end */
    if (access(s->path, F_OK))
        return FAIL(s->error, HI_ERROR_IO, "shard %s is missing; all %d must be in one folder",
                    name, s->count);
    hi_error cause;
    hi_status status = open_one_file(s->path, out, &cause);
    if (status != HI_OK) return FAIL(s->error, status, "shard %s: %s", name, cause.message);
    if (number_at(*out, "split.no") == index && number_at(*out, "split.count") == s->count)
        return HI_OK;
    return FAIL(s->error, HI_ERROR_DAMAGED, "shard %s is not the one that its name says", name);
}

/* What has been opened hangs from `*out`, also after a failure. */
static hi_status open_shards(shards *s, hi_file **out) {
    hi_file **last = out;
    for (int i = 0; i < s->count; i++, last = next_shard(*last)) TRY(open_shard(s, i, last));
    TRY(merge_tensors(*out, s->error));
    size_t found;
    hi_file_tensors(*out, &found);
    double expected = number_at(*out, "split.tensors.count");
    if (isnan(expected) || expected == (double)found) return HI_OK;
    return FAIL(s->error, HI_ERROR_DAMAGED,
                "the shards hold %zu tensors, not %g; they may come from different models", found,
                expected);
}

hi_status hi_file_open(const char *path, hi_file **out, hi_error *error) {
    TRY(open_one_file(path, out, error));
    if (!(number_at(*out, "split.count") > 1)) return HI_OK;
    shards s = {.error = error};
    hi_status status = find_shards(&s, path, *out);
    hi_file_close(*out);
    *out = NULL;
    if (status == HI_OK) status = open_shards(&s, out);
    free(s.path);
    if (status == HI_OK) return HI_OK;
    hi_file_close(*out);
    *out = NULL;
    return status;
}
