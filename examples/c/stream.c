/* Continues several prompts at once, and prints each line of text as soon as it is complete.
 *
 *     cc stream.c $(pkg-config --cflags --libs hi) -o stream
 *     ./stream model.gguf "$(hi-local tokenize model.gguf 'Once upon a time')" \
 *                         "$(hi-local tokenize model.gguf --chat 'What is a mutex?')" */
#include <hi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_TOKENS = 128, WIDTH = 72 };

typedef struct {
    hi_id id;
    int number, length;
    char line[4 * WIDTH];
} stream;

static void fail(const char *message) {
    fprintf(stderr, "stream: %s\n", message);
    exit(1);
}

static hi_id submit(hi_engine *engine, const char *ids) {
    int32_t *prompt = calloc(strlen(ids) + 1, sizeof *prompt);
    if (!prompt) fail("out of memory");
    hi_request request = {.prompt = prompt, .max_tokens = MAX_TOKENS}; /* the rest: greedy */
    for (int used; sscanf(ids, "%9d %n", &prompt[request.n_prompt], &used) == 1; ids += used)
        request.n_prompt++;
    if (*ids) fail("a prompt must be token ids, as hi-local tokenize prints them");
    hi_id id;
    hi_error error;
    if (hi_engine_submit(engine, &request, &id, &error)) fail(error.message);
    free(prompt);
    return id;
}

static void end_line(stream *s) {
    printf("%d| %.*s\n", s->number, s->length, s->line);
    fflush(stdout);
    s->length = 0;
}

/* A token may hold part of a UTF-8 character, so lines are broken at spaces where there are any. */
static void print(stream *s, hi_bytes text) {
    for (const char *c = text.data; c < text.data + text.size; c++) {
        if (s->length == sizeof s->line) end_line(s);
        if (*c == '\n' || (*c == ' ' && s->length >= WIDTH))
            end_line(s);
        else
            s->line[s->length++] = *c;
    }
}

int main(int argc, char **argv) {
    if (argc < 3) fail("usage: stream MODEL.gguf 'ID ID ...' ['ID ID ...' ...]");
    hi_error error;
    hi_model *model;
    hi_engine *engine;
    if (hi_model_open(argv[1], &model, &error) || hi_engine_create(model, NULL, &engine, &error))
        fail(error.message);

    int count = argc - 2;
    stream *streams = calloc((size_t)count, sizeof *streams);
    if (!streams) fail("out of memory");
    for (int i = 0; i < count; i++)
        streams[i] = (stream){.id = submit(engine, argv[2 + i]), .number = 1 + i};

    for (int unfinished = count; unfinished;) {
        const hi_output *outputs;
        size_t n_outputs;
        if (hi_engine_step(engine, NULL, 0, &outputs, &n_outputs, &error)) fail(error.message);
        for (const hi_output *out = outputs; out < outputs + n_outputs; out++) {
            stream *s = streams;
            while (s->id != out->id) s++;
            print(s, out->bytes);
            if (out->finish == HI_FINISH_FAILED) fail("the model's logits are not finite");
            if (out->finish != HI_RUNNING) {
                if (s->length) end_line(s);
                unfinished--;
            }
        }
    }
    free(streams);
    hi_engine_free(engine);
    hi_model_close(model);
    return 0;
}
