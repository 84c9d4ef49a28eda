/* Reads a model from a GGUF file, as llama.cpp's converter lays it out. A setting or tensor that
 * would change the result and is not understood is refused, never skipped. */
#include "model.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "base.h"
#include "gguf.h"

typedef struct {
    const char *name; /* general.architecture, and the prefix of its settings */
    float rope_base;  /* when the file gives none */
} family;

static const family FAMILIES[] = {
    {"llama", 10000},
};

enum {
    MAX_LAYERS = 1024,
    MAX_HEADS = 1024,
    MAX_HEAD_DIM = 1024,
    MAX_WIDTH = 1 << 20,
    MAX_CONTEXT = 1 << 24,
    REQUIRED = -1
};

typedef struct {
    hi_model *model;
    const family *family;
    const hi_tensor *tensors;
    size_t n_tensors;
    bool *used;   /* [n_tensors] */
    char key[96]; /* the setting last looked up */
    hi_error *error;
} loader;

#define DAMAGED(l, ...) FAIL((l)->error, HI_ERROR_DAMAGED, __VA_ARGS__)
#define UNSUPPORTED(l, ...) FAIL((l)->error, HI_ERROR_UNSUPPORTED, __VA_ARGS__)

static const hi_value *setting(loader *l, const char *name) {
    snprintf(l->key, sizeof l->key, "%s.%s", l->family->name, name);
    return find_value(l->model->file, l->key);
}

static hi_status read_positive(loader *l, const char *name, double fallback, double limit,
                               double *out) {
    const hi_value *value = setting(l, name);
    if (!value && fallback == REQUIRED) return DAMAGED(l, "%s is missing", l->key);
    if (value && value->is_array) return UNSUPPORTED(l, "%s differs between layers", l->key);
    *out = value ? value_number(value, 0) : fallback;
    if (!(*out > 0 && *out <= limit))
        return DAMAGED(l, "%s is %g; it must be above 0 and at most %.0f", l->key, *out, limit);
    return HI_OK;
}

static hi_status read_size(loader *l, const char *name, int fallback, int limit, int *out) {
    double size;
    TRY(read_positive(l, name, fallback, limit, &size));
    *out = (int)ceil(size);
    return HI_OK;
}

static hi_status claim(loader *l, const char *name, int columns, int rows, const hi_tensor **out) {
    const hi_tensor *t = *out = find_tensor(l->model->file, name);
    if (!t) return DAMAGED(l, "tensor %s is missing", name);
    if (t->shape[0] != columns || t->shape[1] != rows || t->count != (int64_t)columns * rows)
        return DAMAGED(l, "tensor %s is %" PRId64 " x %" PRId64 ", but the settings say %d x %d",
                       name, t->shape[0], t->count / t->shape[0], columns, rows);
    l->used[t - l->tensors] = true;
    l->model->n_parameters += t->count;
    return HI_OK;
}

static hi_status read_family(loader *l) {
    hi_bytes name = find_string(l->model->file, "general.architecture");
    if (!name.data) return DAMAGED(l, "the file names no architecture");
    for (size_t i = 0; i < COUNT(FAMILIES); i++)
        if (bytes_equal(name, FAMILIES[i].name)) l->family = &FAMILIES[i];
    if (!l->family) return UNSUPPORTED(l, "the architecture %.*s is not supported", SHOW(name));
    const hi_value *experts = setting(l, "expert_count");
    if (experts && value_number(experts, 0) != 0)
        return UNSUPPORTED(l, "mixture-of-experts models are not supported");
    return HI_OK;
}

static hi_status read_sizes(loader *l, model_config *c) {
    double epsilon;
    c->n_vocab = l->model->vocab.size;
    TRY(read_size(l, "embedding_length", REQUIRED, MAX_WIDTH, &c->n_embd));
    TRY(read_size(l, "feed_forward_length", REQUIRED, MAX_WIDTH, &c->n_ff));
    TRY(read_size(l, "block_count", REQUIRED, MAX_LAYERS, &c->n_layers));
    TRY(read_size(l, "context_length", REQUIRED, MAX_CONTEXT, &c->context));
    TRY(read_size(l, "attention.head_count", REQUIRED, MAX_HEADS, &c->n_heads));
    TRY(read_size(l, "attention.head_count_kv", c->n_heads, MAX_HEADS, &c->n_kv_heads));
    TRY(read_size(l, "attention.key_length", c->n_embd / c->n_heads, MAX_HEAD_DIM, &c->head_dim));
    TRY(read_positive(l, "attention.layer_norm_rms_epsilon", REQUIRED, 1, &epsilon));
    c->norm_epsilon = (float)epsilon;
    if (c->n_heads % c->n_kv_heads)
        return DAMAGED(l, "%d heads cannot share %d KV heads", c->n_heads, c->n_kv_heads);
    /* Within its window, a sliding-window model is an ordinary one. */
    const hi_value *window = setting(l, "attention.sliding_window");
    double width = window ? value_number(window, 0) : 0;
    if (width >= 1 && width < c->context) c->context = (int)width;
    return HI_OK;
}

static hi_status read_rope_stretch(loader *l, double *stretch) {
    setting(l, "rope.scaling.type");
    hi_bytes kind = find_string(l->model->file, l->key);
    *stretch = 1;
    if (kind.data && bytes_equal(kind, "none")) return HI_OK;
    if (kind.data && !bytes_equal(kind, "linear"))
        return UNSUPPORTED(l, "the rope scaling %.*s is not supported", SHOW(kind));
    TRY(read_positive(l, "rope.scale_linear", 1, 1e6, stretch)); /* the key's older name */
    return read_positive(l, "rope.scaling.factor", *stretch, 1e6, stretch);
}

static hi_status read_rope(loader *l, model_config *c) {
    int dims;
    double base, stretch;
    TRY(read_size(l, "rope.dimension_count", c->head_dim, c->head_dim, &dims));
    TRY(read_positive(l, "rope.freq_base", l->family->rope_base, 1e12, &base));
    TRY(read_rope_stretch(l, &stretch));
    if (dims % 2) return DAMAGED(l, "rope cannot turn an odd number of dimensions (%d)", dims);
    c->rope_pairs = dims / 2;
    c->rope_frequency = calloc((size_t)c->rope_pairs, sizeof *c->rope_frequency);
    c->rope_axis = calloc((size_t)c->rope_pairs, sizeof *c->rope_axis);
    if (!c->rope_frequency || !c->rope_axis) return OUT_OF_MEMORY(l->error);

    const hi_tensor *divisors = find_tensor(l->model->file, "rope_freqs.weight");
    if (divisors) {
        TRY(claim(l, "rope_freqs.weight", c->rope_pairs, 1, &divisors));
        hi_tensor_decode(divisors, c->rope_frequency);
    }
    for (int i = 0; i < c->rope_pairs; i++) {
        double divisor = stretch * (divisors ? c->rope_frequency[i] : 1);
        c->rope_frequency[i] = (float)(pow(base, -2.0 * i / dims) / divisor);
    }

    const hi_value *sections = setting(l, "rope.dimension_sections");
    double start = 0;
    for (int axis = 1; sections && axis < HI_AXES; axis++) {
        start += value_number(sections, (size_t)axis - 1);
        for (int i = 0; i < c->rope_pairs; i++)
            if (i >= start) c->rope_axis[i] = (uint8_t)axis;
    }
    return HI_OK;
}

static hi_status read_tensors(loader *l, hi_model *m) {
    const model_config *c = &m->config;
    int n_q = c->n_heads * c->head_dim, n_kv = c->n_kv_heads * c->head_dim;
    const struct {
        const char *name;
        int columns, rows;
    } layer[LAYER_TENSORS] = {
        [ATTN_NORM] = {"attn_norm", c->n_embd, 1},     [ATTN_Q] = {"attn_q", c->n_embd, n_q},
        [ATTN_K] = {"attn_k", c->n_embd, n_kv},        [ATTN_V] = {"attn_v", c->n_embd, n_kv},
        [ATTN_OUT] = {"attn_output", n_q, c->n_embd},  [FFN_NORM] = {"ffn_norm", c->n_embd, 1},
        [FFN_GATE] = {"ffn_gate", c->n_embd, c->n_ff}, [FFN_UP] = {"ffn_up", c->n_embd, c->n_ff},
        [FFN_DOWN] = {"ffn_down", c->n_ff, c->n_embd},
    };
    TRY(claim(l, "token_embd.weight", c->n_embd, c->n_vocab, &m->embedding));
    TRY(claim(l, "output_norm.weight", c->n_embd, 1, &m->output_norm));
    m->output = m->embedding;
    if (find_tensor(m->file, "output.weight"))
        TRY(claim(l, "output.weight", c->n_embd, c->n_vocab, &m->output));

    if (!(m->layers = calloc((size_t)c->n_layers, sizeof *m->layers)))
        return OUT_OF_MEMORY(l->error);
    for (int i = 0; i < c->n_layers; i++)
        for (int t = 0; t < LAYER_TENSORS; t++) {
            char name[64];
            snprintf(name, sizeof name, "blk.%d.%s.weight", i, layer[t].name);
            TRY(claim(l, name, layer[t].columns, layer[t].rows, &m->layers[i][t]));
        }
    for (size_t i = 0; i < l->n_tensors; i++)
        if (!l->used[i])
            return UNSUPPORTED(l, "tensor %.*s is not supported in a %s model",
                               SHOW(l->tensors[i].name), l->family->name);
    return HI_OK;
}

static hi_status load(loader *l, const char *path) {
    hi_model *m = l->model;
    TRY(hi_file_open(path, &m->file, l->error));
    l->tensors = hi_file_tensors(m->file, &l->n_tensors);
    if (!(l->used = calloc(l->n_tensors + 1, sizeof *l->used))) return OUT_OF_MEMORY(l->error);
    TRY(read_family(l));
    TRY(vocab_load(&m->vocab, m->file, l->error));
    TRY(read_sizes(l, &m->config));
    TRY(read_rope(l, &m->config));
    return read_tensors(l, m);
}

hi_status hi_model_open(const char *path, hi_model **out, hi_error *error) {
    loader l = {.model = calloc(1, sizeof(hi_model)), .error = error};
    hi_status status = l.model ? load(&l, path) : OUT_OF_MEMORY(error);
    free(l.used);
    if (status != HI_OK) hi_model_close(l.model);
    *out = status == HI_OK ? l.model : NULL;
    return status;
}

void hi_model_close(hi_model *model) {
    if (!model) return;
    free(model->layers);
    free(model->config.rope_frequency);
    free(model->config.rope_axis);
    vocab_free(&model->vocab);
    hi_file_close(model->file);
    free(model);
}

hi_model_info hi_model_describe(const hi_model *model) {
    const model_config *c = &model->config;
    return (hi_model_info){c->n_vocab, c->n_embd, c->context, model->n_parameters};
}

const hi_file *hi_model_file(const hi_model *model) {
    return model->file;
}
