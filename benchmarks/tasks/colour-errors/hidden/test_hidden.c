#include <stdio.h>

#include "colour.h"
#include "theme.h"

static int failures;
#define CHECK(ok) ((ok) || (failures++, fprintf(stderr, "FAIL line %d: %s\n", __LINE__, #ok)))

static void test_bad_forms(void) {
    const char *bad[] = {"", "#", "1234567", "#1234567", "#0x1234", "#-12345", "# 12345", "#123456 "};
    struct theme theme = {1, 2};
    for (int i = 0; i < 8; i++) CHECK(!theme_set(&theme, "background", bad[i]));
    CHECK(theme.background == 2);
}

static void test_good_forms(void) {
    struct theme theme = {1, 2};
    CHECK(theme_set(&theme, "text", "#000000") && theme.text == 0);
    CHECK(theme_set(&theme, "background", "#AbCdEf") && theme.background == 0xabcdef);
    CHECK(!theme_set(&theme, "border", "#123456"));
}

int main(void) {
    test_bad_forms();
    test_good_forms();
    if (!failures) puts("\nall passed");
    return failures != 0;
}
