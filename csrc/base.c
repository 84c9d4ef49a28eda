#include "base.h"

#include <stdarg.h>
#include <stdio.h>

void explain(hi_error *error, const char *format, ...) {
    if (!error) return;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(error->message, sizeof error->message, format, arguments);
    va_end(arguments);
    /* A name from a damaged file must not reach a terminal as an escape sequence. */
    for (char *c = error->message; *c; c++)
        if ((unsigned char)*c < ' ' || (unsigned char)*c > '~') *c = '?';
}
