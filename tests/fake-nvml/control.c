/* The state of the fake, and the commands that change it. */
#include "fake.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <pthread.h>
#include <time.h>
#include <unistd.h>

enum { MAX_SETTINGS = 64, MAX_LOADS = 256, MAX_XIDS = 256, LINE = 4096 };

typedef struct {
    char *key, *value;
} Setting;

/* From `since` on: `percent` for the first `on` microseconds of every `period`, and idle for the rest. */
typedef struct {
    uint64_t since, percent, on, period;
} Load;

typedef struct {
    uint64_t time, code;
} Xid;

typedef struct {
    Setting settings[MAX_SETTINGS];
    Load loads[MAX_LOADS];
    Xid xids[MAX_XIDS];
    unsigned setting_count, load_count, xid_count;
    uint64_t restarts_seen;
} State;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static State states[1 + MAX_GPUS];
static char library[1024];
static int commands = -1, users;
static off_t commands_read;
static uint64_t last_look;

static State *state(int gpu) { return &states[gpu + 1]; }

uint64_t now_us(void) {
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    return now.tv_sec * UINT64_C(1000000) + now.tv_nsec / 1000;
}

static int open_beside_library(const char *suffix, int flags) {
    char path[sizeof library + 16];
    snprintf(path, sizeof path, "%s.%s", library, suffix);
    return open(path, flags | O_CLOEXEC, 0600);
}

static void record(const char *event) {
    int file = open_beside_library("calls", O_WRONLY | O_APPEND | O_CREAT);
    dprintf(file, "%s\n", event);
    close(file);
}

__attribute__((constructor)) static void load(void) {
    Dl_info self;
    dladdr(library, &self);
    snprintf(library, sizeof library, "%s", self.dli_fname);
    commands = open_beside_library("commands", O_RDONLY);
}

__attribute__((destructor)) static void unload(void) {
    if (users > 0) return; /* The process is ending with threads still in here. */
    close(commands);
    for (int gpu = SYSTEM; gpu < MAX_GPUS; gpu++)
        for (unsigned i = 0; i < state(gpu)->setting_count; i++) {
            free(state(gpu)->settings[i].key);
            free(state(gpu)->settings[i].value);
        }
}

static Setting *find(State *in, const char *key) {
    for (unsigned i = 0; i < in->setting_count; i++)
        if (!strcmp(in->settings[i].key, key)) return &in->settings[i];
    return NULL;
}

static const char *lookup(int gpu, const char *key) {
    Setting *own = find(state(gpu), key), *shared = find(state(SYSTEM), key);
    return own && *own->value ? own->value : shared && *shared->value ? shared->value : NULL;
}

static void apply(uint64_t time, int gpu, const char *key, const char *value) {
    State *to = state(gpu);
    if (!strcmp(key, "load")) {
        unsigned long long percent = 0, on_ms = 1, period_ms = 1;
        sscanf(value, "%llu %llu %llu", &percent, &on_ms, &period_ms);
        to->loads[to->load_count++ % MAX_LOADS] = (Load){time, percent, on_ms * 1000, period_ms * 1000};
    } else if (!strcmp(key, "xid")) {
        to->xids[to->xid_count++ % MAX_XIDS] = (Xid){time, strtoull(value, NULL, 10)};
    } else {
        Setting *setting = find(to, key);
        if (!setting) {
            if (to->setting_count == MAX_SETTINGS) abort();
            setting = &to->settings[to->setting_count++];
            setting->key = strdup(key);
        }
        free(setting->value);
        setting->value = strdup(value);
    }
}

/* Looks at most every 5 ms, so that the fake adds little to a benchmark. */
static void take_commands(void) {
    uint64_t now = now_us();
    if (now - last_look < 5000) return;
    last_look = now;
    char line[LINE], gpu[8], key[96], *end;
    ssize_t size;
    while ((size = pread(commands, line, sizeof line, commands_read)) > 0 && (end = memchr(line, '\n', size))) {
        *end = 0;
        commands_read += end - line + 1;
        unsigned long long time;
        int value;
        if (sscanf(line, "%llu %7s %95s %n", &time, gpu, key, &value) != 3 || atoi(gpu) >= MAX_GPUS) abort();
        apply(time ? time : now, *gpu == '*' ? SYSTEM : atoi(gpu), key, line + value);
    }
}

uint64_t number(int gpu, const char *key, uint64_t fallback) {
    pthread_mutex_lock(&lock);
    const char *value = lookup(gpu, key);
    uint64_t result = value ? strtoull(value, NULL, 0) : fallback;
    pthread_mutex_unlock(&lock);
    return result;
}

void text(int gpu, const char *key, const char *fallback, char *out, size_t size) {
    pthread_mutex_lock(&lock);
    const char *value = lookup(gpu, key);
    snprintf(out, size, "%s", value ? value : fallback);
    pthread_mutex_unlock(&lock);
}

static uint64_t time_on_until(const Load *load, uint64_t time) {
    uint64_t into_period = time % load->period;
    return time / load->period * load->on + (into_period < load->on ? into_period : load->on);
}

double mean_load(int gpu, uint64_t from, uint64_t to) {
    pthread_mutex_lock(&lock);
    State *of = state(gpu)->load_count ? state(gpu) : state(SYSTEM);
    double sum = 0;
    uint64_t end = to;
    for (unsigned back = 1; back <= of->load_count && back <= MAX_LOADS && end > from; back++) {
        const Load *load = &of->loads[(of->load_count - back) % MAX_LOADS];
        uint64_t start = load->since > from ? load->since : from;
        if (start >= end) continue;
        sum += (double)load->percent * (time_on_until(load, end) - time_on_until(load, start));
        end = start;
    }
    pthread_mutex_unlock(&lock);
    return sum / (to - from);
}

int next_xid(int gpu, uint64_t since, unsigned *next, uint64_t *code) {
    pthread_mutex_lock(&lock);
    int found = 0;
    while (!found && *next < state(gpu)->xid_count) {
        Xid xid = state(gpu)->xids[(*next)++ % MAX_XIDS];
        found = xid.time >= since;
        *code = xid.code;
    }
    pthread_mutex_unlock(&lock);
    return found;
}

static int setting_for_call(int gpu, const char *kind, const char *function) {
    char key[96];
    stpcpy(stpcpy(stpcpy(key, kind), ":"), function);
    return number(gpu, key, number(gpu, kind, 0));
}

static int obey(int gpu, const char *function) {
    for (;;) {
        pthread_mutex_lock(&lock);
        take_commands();
        pthread_mutex_unlock(&lock);
        if (!setting_for_call(gpu, "hang", function)) return setting_for_call(gpu, "fail", function);
        usleep(20000);
    }
}

int enter(int gpu, const char *function) {
    int status = obey(gpu, function);
    if (status != OK) return status;
    /* What has restarted works again only once NVML has too. */
    if (users == 0 || number(SYSTEM, "restarts", 0) != state(SYSTEM)->restarts_seen) return UNINITIALIZED;
    return number(gpu, "restarts", 0) != state(gpu)->restarts_seen ? GPU_IS_LOST : OK;
}

API nvmlInit_v2(void) {
    int status = obey(SYSTEM, __func__);
    record(status == OK ? "init" : "failed init");
    if (status == OK && __atomic_fetch_add(&users, 1, __ATOMIC_SEQ_CST) == 0)
        for (int gpu = SYSTEM; gpu < (int)number(SYSTEM, "gpus", 1); gpu++)
            state(gpu)->restarts_seen = number(gpu, "restarts", 0);
    return status;
}

API nvmlInitWithFlags(unsigned flags) {
    (void)flags;
    return nvmlInit_v2();
}

API nvmlShutdown(void) {
    __atomic_fetch_sub(&users, 1, __ATOMIC_SEQ_CST);
    record("shutdown");
    return OK;
}

int mig_enabled(int gpu) {
    char slots[2];
    text(gpu, "mig", "", slots, sizeof slots);
    return *slots != 0;
}

int mig_instance(int gpu, int slot) {
    char slots[MAX_MIG + 1];
    text(gpu, "mig", "", slots, sizeof slots);
    return slot < (int)strlen(slots) && slots[slot] != '-' ? slots[slot] - '0' : -1;
}
