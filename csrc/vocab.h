/* The bytes that each token stands for, and which tokens end a reply. */
#ifndef HI_VOCAB_H
#define HI_VOCAB_H

#include "hi.h"

typedef struct {
    int size;
    size_t *offsets; /* [size + 1] into text */
    char *text;
    bool *ends; /* [size] */
} vocab;

/* Call vocab_free afterwards, also when this fails. */
hi_status vocab_load(vocab *v, const hi_file *file, hi_error *error);
void vocab_free(vocab *v);

/* Empty for a control token. */
static inline hi_bytes token_bytes(const vocab *v, int token) {
    return (hi_bytes){v->text + v->offsets[token], v->offsets[token + 1] - v->offsets[token]};
}

#endif
