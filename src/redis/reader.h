#pragma once

#include <hiredis/hiredis.h>
#include <msgpack.h>

/* The connection's replies then last until the zone is cleared. Their strings have no terminator.
 */
void reader_use_zone(redisContext *context, msgpack_zone *zone);
