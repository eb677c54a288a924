// One lock for the tables that all the sessions of a process share. A fork waits for it, so the
// child finds them whole. Its holder neither allocates nor reads a mapped file.
#pragma once

void process_lock(void);
void process_unlock(void);
