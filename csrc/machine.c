#include "machine.h"

#include <math.h>
#include <stdio.h>
#include <unistd.h>

#include "base.h"

static double physical_memory(void) {
    return (double)sysconf(_SC_PHYS_PAGES) * (double)sysconf(_SC_PAGESIZE);
}

#ifdef __linux__
#include <sched.h>

/* Reads "N" as N and "N M" as N / M. Anything else, such as "max" or no file, is infinite. */
static double read_ratio(const char *folder, const char *name) {
    char path[1024];
    long long amount, per = 1;
    snprintf(path, sizeof path, "%s/%s", folder, name);
    FILE *file = fopen(path, "re");
    if (!file) return INFINITY;
    bool found = fscanf(file, "%lld %lld", &amount, &per) >= 1 && amount >= 0 && per > 0;
    fclose(file);
    return found ? (double)amount / (double)per : INFINITY;
}

/* The tightest limit in this process's cgroup (version 2) and those above it. */
static double cgroup_limit(const char *name) {
    char line[512], folder[600] = "/sys/fs/cgroup";
    size_t root = strlen(folder);
    FILE *groups = fopen("/proc/self/cgroup", "re");
    while (groups && fgets(line, sizeof line, groups)) sscanf(line, "0::%511[^\n]", folder + root);
    if (groups) fclose(groups);
    double limit = read_ratio(folder, name);
    for (char *slash; (slash = strrchr(folder + root, '/'));) {
        *slash = 0;
        limit = fmin(limit, read_ratio(folder, name));
    }
    return limit;
}

/* A core goes by the number of its first hardware thread. */
static int core_of(int cpu) {
    char path[96];
    int core;
    snprintf(path, sizeof path, "/sys/devices/system/cpu/cpu%d/topology/thread_siblings_list", cpu);
    FILE *siblings = fopen(path, "re");
    if (!siblings) return cpu;
    if (fscanf(siblings, "%d", &core) != 1) core = cpu;
    fclose(siblings);
    return core;
}

int usable_cores(void) {
    cpu_set_t allowed, cores;
    if (sched_getaffinity(0, sizeof allowed, &allowed)) return (int)sysconf(_SC_NPROCESSORS_ONLN);
    CPU_ZERO(&cores);
    for (int cpu = 0; cpu < CPU_SETSIZE; cpu++) {
        int core = CPU_ISSET(cpu, &allowed) ? core_of(cpu) : -1;
        if (core >= 0) CPU_SET(core, &cores);
    }
    return max_int(1, (int)fmin(CPU_COUNT(&cores), ceil(cgroup_limit("cpu.max"))));
}

size_t usable_memory(void) {
    return (size_t)fmin(physical_memory(), cgroup_limit("memory.max"));
}

#else
#include <sys/sysctl.h>

int usable_cores(void) {
    int cores = 0;
    size_t size = sizeof cores;
    /* Level 0 is the performance cores; Intel Macs before macOS 12 have no levels. */
    if (sysctlbyname("hw.perflevel0.physicalcpu", &cores, &size, NULL, 0))
        sysctlbyname("hw.physicalcpu", &cores, &size, NULL, 0);
    return max_int(1, cores);
}

size_t usable_memory(void) {
    return (size_t)physical_memory();
}
#endif
