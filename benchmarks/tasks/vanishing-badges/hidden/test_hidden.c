#include <stdio.h>

#include "badges.h"

static int failures;
#define CHECK(ok) ((ok) || (failures++, fprintf(stderr, "FAIL line %d: %s\n", __LINE__, #ok)))

static void test_agrees_with_a_plain_list(void) {
    struct badges b = {0};
    bool held[20] = {0};
    unsigned seed = 1, count = 0;
    for (int round = 0; round < 3000 && !failures; round++) {
        seed = seed * 1103515245u + 12345u;
        unsigned n = (seed >> 16) % 20, id = n * 4 + 3;
        if (seed >> 31) {
            bool fits = held[n] || count < 8;
            CHECK(badge_grant(&b, id) == fits);
            count += fits && !held[n];
            held[n] = fits;
        } else {
            badge_revoke(&b, id);
            count -= held[n];
            held[n] = false;
        }
        for (unsigned i = 0; i < 20; i++) CHECK(badge_allowed(&b, i * 4 + 3) == held[i]);
    }
}

int main(void) {
    test_agrees_with_a_plain_list();
    if (!failures) puts("\nall passed");
    return failures != 0;
}
