#include "scheduler.h"

#include <stdlib.h>

#include "base.h"

/* One more step costs about as much as this many more tokens in a step. */
enum { WORTH_A_STEP = 8 };

hi_status scheduler_init(scheduler *sc, const hi_model *model, batch_limits limits,
                         hi_error *error) {
    *sc = (scheduler){.model = model, .limits = limits};
    sc->pool = pages_create(limits.pages, limits.page_tokens);
    batch *b = &sc->batch;
    b->rows = calloc((size_t)limits.rows, sizeof *b->rows);
    b->runs = calloc((size_t)limits.runs, sizeof *b->runs);
    b->draws = calloc((size_t)limits.draws, sizeof *b->draws);
    b->copies = calloc((size_t)limits.runs, sizeof *b->copies);
    sc->outputs = calloc((size_t)limits.draws, sizeof *sc->outputs);
    bool complete = sc->pool && b->rows && b->runs && b->draws && b->copies && sc->outputs;
    return complete ? HI_OK : OUT_OF_MEMORY(error);
}

void scheduler_free(scheduler *sc) {
    while (sc->oldest) scheduler_cancel(sc, sc->oldest->id);
    pages_free(sc->pool);
    free(sc->batch.rows);
    free(sc->batch.runs);
    free(sc->batch.draws);
    free(sc->batch.copies);
    free(sc->outputs);
}

/* ---- Pages ---- */

/* Last page first, so that the pool gives up a cached prefix from its end. */
static void release_pages(scheduler *sc, sequence *s) {
    while (s->n_pages) pages_release(sc->pool, s->pages[--s->n_pages]);
    s->n_computed = s->n_prefix = 0;
    s->prefix = EMPTY_PREFIX;
}

/* Gives `s` pages for `length` tokens: all of them or none. */
static bool reserve(scheduler *sc, sequence *s, int length) {
    int needed = ceil_div(length, s->page_tokens);
    if (needed - s->n_pages > pages_available(sc->pool)) return false;
    while (s->n_pages < needed) s->pages[s->n_pages++] = pages_take(sc->pool);
    return true;
}

/* The last token is always computed, for its logits. */
static int reusable_length(const sequence *s) {
    return s->request.prompt_logits ? 0 : min_int(s->n_tokens - 1, s->n_shareable);
}

/* Whether this step computes, for an older sequence, a start that `s` could then reuse. */
static bool gains_by_waiting(const scheduler *sc, const sequence *s) {
    for (const sequence *older = sc->oldest; older != s; older = older->next) {
        int enough = older->n_computed + WORTH_A_STEP;
        if (enough <= min_int(reusable_length(s), min_int(older->n_tokens, older->n_shareable)) &&
            common_length(older->tokens, s->tokens, enough) == enough)
            return true;
    }
    return false;
}

/* Takes a share of each cached page that `s` matches in full. Returns the match after those. */
static page_match share_pages(scheduler *sc, sequence *s) {
    for (int reusable = reusable_length(s);; s->n_prefix += s->page_tokens) {
        page_match match =
            pages_find(sc->pool, s->prefix, s->tokens + s->n_prefix, reusable - s->n_prefix);
        if (match.n_tokens < s->page_tokens) return match;
        s->prefix = pages_share(sc->pool, s->pages[s->n_pages++] = match.page);
    }
}

/* Starts a waiting sequence, if all its tokens fit. */
static bool admit(scheduler *sc, sequence *s) {
    if (gains_by_waiting(sc, s)) return false;
    page_match part = share_pages(sc, s);
    if (!reserve(sc, s, s->n_tokens)) {
        release_pages(sc, s);
        return false;
    }
    /* The source needs no holder: whoever takes it now writes to it only after this copy. */
    batch_copy copy = {part.page, s->pages[s->n_prefix / s->page_tokens]};
    if (part.n_tokens && copy.from != copy.to) sc->batch.copies[sc->batch.n_copies++] = copy;
    s->n_computed = s->n_prefix + part.n_tokens;
    if (s->n_reused < 0) sc->reused_tokens += s->n_reused = s->n_computed;
    return true;
}

/* Finds room for a running sequence's newest token. False if it had to yield its own pages. */
static bool extend(scheduler *sc, sequence *s) {
    while (!reserve(sc, s, s->n_tokens)) {
        sequence *youngest = s;
        while (youngest->next && youngest->next->n_pages) youngest = youngest->next;
        release_pages(sc, youngest);
        sc->preemptions++;
        if (youngest == s) return false;
    }
    return true;
}

static void publish_pages(scheduler *sc, sequence *s) {
    for (int end = min_int(s->n_computed, s->n_shareable); s->n_prefix < end;) {
        int n = min_int(s->page_tokens, end - s->n_prefix);
        prefix_id longer = pages_publish(sc->pool, s->pages[s->n_prefix / s->page_tokens],
                                         s->prefix, s->tokens + s->n_prefix, n);
        if (n < s->page_tokens) break;
        s->prefix = longer;
        s->n_prefix += n;
    }
}

/* ---- Arrivals and departures ---- */

hi_id scheduler_add(scheduler *sc, sequence *s) {
    sequence **link = &sc->oldest;
    while (*link) link = &(*link)->next;
    *link = s;
    return s->id = ++sc->last_id;
}

static void drop(scheduler *sc, sequence **link) {
    sequence *s = *link;
    *link = s->next;
    release_pages(sc, s);
    sequence_free(s);
}

void scheduler_cancel(scheduler *sc, hi_id id) {
    sequence **link = &sc->oldest;
    while (*link && (*link)->id != id) link = &(*link)->next;
    if (*link) drop(sc, link);
}

/* ---- Planning a step ---- */

/* Puts as much of the draft as fits behind the sequence's tokens, and returns that length. */
static int place_draft(scheduler *sc, sequence *s, const hi_guide *guide, int room) {
    int length = min_int(room, s->max_length - s->n_tokens - 1);
    if (guide->n_draft < (size_t)length) length = (int)guide->n_draft;
    while (!reserve(sc, s, s->n_tokens + length)) length--;
    for (int i = 0; i < length; i++) s->tokens[s->n_tokens + i] = guide->draft[i];
    return length;
}

static void add_run(scheduler *sc, sequence *s, const hi_guide *guide) {
    const model_config *c = &sc->model->config;
    batch *b = &sc->batch;
    int free_rows = sc->limits.rows - b->n_rows, free_draws = sc->limits.draws - b->n_draws;
    if (s->request.prompt_logits) free_rows = min_int(free_rows, free_draws);
    int n_rows = min_int(s->n_tokens - s->n_computed, free_rows);
    if (guide) n_rows += place_draft(sc, s, guide, min_int(free_rows - n_rows, free_draws - 1));
    b->runs[b->n_runs++] = (batch_run){b->n_rows, n_rows, s->n_computed, s->pages};

    for (int i = s->n_computed; i < s->n_computed + n_rows; i++) {
        batch_draw draw = {.row = b->n_rows};
        b->rows[b->n_rows++] = sequence_row(s, i, c->n_embd);
        if (s->request.prompt_logits && i < s->n_prompt && s->n_tokens == s->n_prompt)
            draw.logits = s->request.prompt_logits + (ptrdiff_t)i * c->n_vocab;
        int nth = i + 1 - s->n_tokens; /* among the tokens that this step may draw */
        if (nth >= 0) {
            draw.sampling = &s->request.sampling;
            draw.index = (uint64_t)(i + 1 - s->n_prompt);
            draw.history = s->tokens;
            draw.n_history = i + 1;
            if (guide && guide->masks)
                draw.mask = guide->masks + (ptrdiff_t)nth * ceil_div(c->n_vocab, 32);
        }
        if (draw.logits || draw.sampling) b->draws[b->n_draws++] = draw;
    }
}

static bool batch_is_full(const scheduler *sc) {
    const batch *b = &sc->batch;
    return b->n_rows == sc->limits.rows || b->n_runs == sc->limits.runs ||
           b->n_draws == sc->limits.draws;
}

void scheduler_plan(scheduler *sc, const hi_guide *guides, size_t n_guides) {
    sc->batch.n_rows = sc->batch.n_runs = sc->batch.n_draws = sc->batch.n_copies = 0;
    for (sequence *s = sc->oldest; s && !batch_is_full(sc); s = s->next) {
        if (!(s->n_pages ? extend(sc, s) : admit(sc, s))) break;
        const hi_guide *guide = NULL;
        for (size_t i = 0; i < n_guides; i++)
            if (guides[i].id == s->id) guide = &guides[i];
        add_run(sc, s, guide);
    }
}

/* ---- Taking in a step ---- */

static hi_finish emit(scheduler *sc, sequence *s, const batch_draw *draw) {
    int32_t token = draw->token;
    hi_output out = {.id = s->id,
                     .token = token,
                     .bytes = {"", 0},
                     .reused_tokens = s->n_reused,
                     .logprob = draw->logprob,
                     .top = draw->top,
                     .n_top = draw->n_top};
    s->tokens[s->n_tokens++] = token;
    if (token < 0) {
        out.finish = HI_FINISH_FAILED;
    } else if (sequence_stops_at(s, &sc->model->vocab, token)) {
        out.finish = HI_FINISH_STOP;
    } else {
        out.bytes = token_bytes(&sc->model->vocab, token);
        out.finish = s->n_tokens == s->max_length ? HI_FINISH_LENGTH : HI_RUNNING;
    }
    sc->outputs[sc->n_outputs++] = out;
    return out.finish;
}

void scheduler_commit(scheduler *sc) {
    const batch *b = &sc->batch;
    const batch_draw *draw = b->draws, *last_draw = b->draws + b->n_draws;
    sequence **link = &sc->oldest;
    sc->n_outputs = 0;
    sc->computed_tokens += b->n_rows;
    for (const batch_run *run = b->runs; run < b->runs + b->n_runs; run++) {
        sequence *s = *link;
        hi_finish finish = HI_RUNNING;
        bool on_track = true; /* what was drawn so far is what the draft guessed */
        for (; draw < last_draw && draw->row < run->first_row + run->n_rows; draw++) {
            if (!draw->sampling || !on_track) continue;
            int32_t guess = s->tokens[s->n_tokens];
            finish = emit(sc, s, draw);
            on_track = finish == HI_RUNNING && draw->token == guess;
        }
        s->n_computed = min_int(run->past + run->n_rows, s->n_tokens - 1);
        publish_pages(sc, s);
        if (finish == HI_RUNNING)
            link = &s->next;
        else
            drop(sc, link);
    }
}
