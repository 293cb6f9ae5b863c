/* The calls that every task makes are FLATTENED: whatever they call is compiled into them, which
 * saves a twentieth of a tiny task. What they seldom need stays OUT_OF_LINE. */
#pragma once

#define FLATTENED __attribute__((flatten))
#define OUT_OF_LINE __attribute__((noinline))
