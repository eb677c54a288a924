// Work that is done later, in order of arrival, by a bounded number of threads.
#pragma once

#include "platform/thread.h"

typedef struct Queue Queue;

// Threads start only when work finds all others busy. After a fork the queue is empty.
Status queue_create(int most_threads, const ThreadFactory *factory, Queue **created);
Status queue_add(Queue *queue, void (*work)(void *context), void *context);
// Waits for all work. Called from work, it leaves to that thread what is still to be done.
void queue_free(Queue *queue);
