#include <stdio.h>

#include "battery.h"

static int failures;
#define CHECK(ok) ((ok) || (failures++, fprintf(stderr, "FAIL line %d: %s\n", __LINE__, #ok)))

static void test_gauge(void) {
    CHECK(battery_percent(2999, 3000) == 99);
    CHECK(battery_percent(30, 40) == 75);
    CHECK(battery_percent(0, 500) == 0);
    CHECK(battery_percent(600, 500) == 100);
}

int main(void) {
    test_gauge();
    if (!failures) puts("\nall passed");
    return failures != 0;
}
