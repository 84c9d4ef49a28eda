#include <stdio.h>
#include <string.h>

#include "reminder.h"
#include "render.h"

static int failures;
#define CHECK(ok) ((ok) || (failures++, fprintf(stderr, "FAIL line %d: %s\n", __LINE__, #ok)))

static void test_short_buffers(void) {
    char out[] = "########";
    struct field fields[] = {{"k", "abcdef"}, {NULL, NULL}};
    CHECK(render(NULL, 0, "x{k}y", fields) == 8);
    CHECK(render(out, 4, "x{k}y", fields) == 8);
    CHECK(memcmp(out, "xab\0####", 8) == 0);
}

static void test_similar_keys_and_open_braces(void) {
    char out[64];
    struct field fields[] = {{"ab", "1"}, {"e", ""}, {NULL, NULL}};
    render(out, sizeof out, "{a}{abc}{}{e}{ab}{ab", fields);
    CHECK(strcmp(out, "{a}{abc}{}1{ab") == 0);
}

static void test_values_are_plain_text(void) {
    char out[64];
    reminder(out, sizeof out, "{name} {time}", &(struct visit){"{time}%s", 14, 30});
    CHECK(strcmp(out, "{time}%s 14:30") == 0);
}

int main(void) {
    test_short_buffers();
    test_similar_keys_and_open_braces();
    test_values_are_plain_text();
    if (!failures) puts("\nall passed");
    return failures != 0;
}
