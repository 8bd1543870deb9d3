/* What shim.c offers to the programs that it is loaded into. */
#include <stdint.h>

/* This value stands in place of an errno. The call then writes half the bytes, and reports no error. */
enum { TRIAL_SHORT = -1 };

/* Makes the `nth` `call` from now on fail with `error`. With `lasts`, all later ones fail too. Returns how
 * many calls of the previous fault's kind were made. */
int64_t trial_fault(const char *call, int64_t nth, int error, int lasts);

/* Counts a call, and returns the error that it must fail with, or 0. */
int trial_error(const char *call);

/* Puts in the trace that a line of the script has been played. */
void trial_note(int64_t line, int64_t value);
