#include <stdio.h>

#include "history.h"

static int failures;
#define CHECK(ok) ((ok) || (failures++, fprintf(stderr, "FAIL line %d: %s\n", __LINE__, #ok)))

static void test_part_filled_and_negative(void) {
    struct history h = {0};
    CHECK(history_peak(&h) == 0);
    history_add(&h, -7);
    history_add(&h, -3);
    CHECK(history_at(&h, 0) == -7);
    CHECK(history_at(&h, 1) == -3);
    CHECK(history_peak(&h) == -3);
}

static void test_many_laps(void) {
    struct history h = {0};
    for (int i = 30; i > 0; i--) history_add(&h, i);
    for (int i = 0; i < 4; i++) CHECK(history_at(&h, i) == 4 - i);
    CHECK(history_peak(&h) == 4);
}

int main(void) {
    test_part_filled_and_negative();
    test_many_laps();
    if (!failures) puts("\nall passed");
    return failures != 0;
}
