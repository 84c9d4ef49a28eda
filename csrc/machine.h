/* How much of this machine the process may use, containers and CPU affinity included. */
#ifndef HI_MACHINE_H
#define HI_MACHINE_H

/* Physical cores: a second thread on a core adds no vector units, only barrier waits. */
int usable_cores(void);

#endif
