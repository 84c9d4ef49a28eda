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

/* Tests put a folder of their own in place of /proc and /sys. */
#ifndef SYSTEM_ROOT
#define SYSTEM_ROOT ""
#endif

/* Reads a number from the first line of a file that fits `format`. NaN if none does. */
static double read_number(const char *folder, const char *name, const char *format) {
    char path[2048], line[256];
    long long number;
    bool found = false;
    snprintf(path, sizeof path, "%s%s/%s", SYSTEM_ROOT, folder, name);
    FILE *file = fopen(path, "re");
    while (file && !found && fgets(line, sizeof line, file))
        found = sscanf(line, format, &number) == 1;
    if (file) fclose(file);
    return found && number >= 0 ? (double)number : NAN;
}

/* What the two versions of cgroups call the same things. */
typedef struct {
    const char *limit, *usage, *active_files, *inactive_files;
    const char *quota, *period, *period_format;
} cgroup_names;

static const cgroup_names VERSION_1 = {"memory.limit_in_bytes",
                                       "memory.usage_in_bytes",
                                       "total_active_file %lld",
                                       "total_inactive_file %lld",
                                       "cpu.cfs_quota_us",
                                       "cpu.cfs_period_us",
                                       "%lld"};
static const cgroup_names VERSION_2 = {
    "memory.max", "memory.current", "active_file %lld", "inactive_file %lld",
    "cpu.max",    "cpu.max",        "%*s %lld"};

/* Each of these gives NaN where a cgroup sets no limit, which fmin ignores. */
typedef double cgroup_measure(const char *folder, const cgroup_names *names);

static double cpu_quota(const char *folder, const cgroup_names *names) {
    return read_number(folder, names->quota, "%lld") /
           read_number(folder, names->period, names->period_format);
}

static double memory_limit(const char *folder, const cgroup_names *names) {
    return read_number(folder, names->limit, "%lld");
}

/* Cached files count as used, but give way. */
static double memory_left(const char *folder, const cgroup_names *names) {
    double files = read_number(folder, "memory.stat", names->active_files) +
                   read_number(folder, "memory.stat", names->inactive_files);
    double used = read_number(folder, names->usage, "%lld") - fmax(files, 0);
    return memory_limit(folder, names) - fmax(used, 0);
}

static bool lists(char *controllers, const char *controller) {
    for (const char *each; (each = strsep(&controllers, ","));)
        if (!strcmp(each, controller)) return true;
    return false;
}

/* The least of a measure over this process's cgroups and those above them. A container often sees
 * its own cgroup as the root, while the path still names it as the host does. */
static double tightest(const char *controller, cgroup_measure *measure) {
    double least = INFINITY;
    char line[1024], folder[1100];
    FILE *groups = fopen(SYSTEM_ROOT "/proc/self/cgroup", "re");
    while (groups && fgets(line, sizeof line, groups)) { /* number:controllers:path */
        char *path = line;
        strsep(&path, ":");
        char *controllers = strsep(&path, ":");
        if (!path) continue;
        bool unified = !*controllers;
        if (!unified && !lists(controllers, controller)) continue;
        path[strcspn(path, "\n")] = 0;
        for (char *slash = strchr(path, 0); slash; slash = strrchr(path, '/')) {
            *slash = 0;
            snprintf(folder, sizeof folder, "/sys/fs/cgroup/%s%s", unified ? "" : controller, path);
            least = fmin(least, measure(folder, unified ? &VERSION_2 : &VERSION_1));
        }
    }
    if (groups) fclose(groups);
    return least;
}

/* A core goes by the number of its first hardware thread. */
static int core_of(int cpu) {
    char folder[64];
    snprintf(folder, sizeof folder, "/sys/devices/system/cpu/cpu%d/topology", cpu);
    return (int)fmin(cpu, read_number(folder, "thread_siblings_list", "%lld"));
}

int usable_cores(void) {
    cpu_set_t allowed, cores;
    if (sched_getaffinity(0, sizeof allowed, &allowed)) return (int)sysconf(_SC_NPROCESSORS_ONLN);
    CPU_ZERO(&cores);
    for (int cpu = 0; cpu < CPU_SETSIZE; cpu++)
        if (CPU_ISSET(cpu, &allowed)) CPU_SET(core_of(cpu), &cores);
    return max_int(1, (int)fmin(CPU_COUNT(&cores), ceil(tightest("cpu", cpu_quota))));
}

hi_memory hi_machine_memory(void) {
    double total = fmin(physical_memory(), tightest("memory", memory_limit));
    double available = fmin(total, 1024 * read_number("/proc", "meminfo", "MemAvailable: %lld"));
    available = fmax(0, fmin(available, tightest("memory", memory_left)));
    return (hi_memory){(uint64_t)total, (uint64_t)available};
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

hi_memory hi_machine_memory(void) {
    int percent = 100; /* what memory_pressure prints as free */
    size_t size = sizeof percent;
    sysctlbyname("kern.memorystatus_level", &percent, &size, NULL, 0);
    return (hi_memory){(uint64_t)physical_memory(), (uint64_t)(physical_memory() * percent / 100)};
}
#endif
