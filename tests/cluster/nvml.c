/* A stand-in for libnvidia-ml.so.1 with two simulated GPUs, compiled against NVIDIA's own header.
 *
 * A file in the directory $STAND_IN turns on the fault of its name. The file `xid` holds the next Xid error of GPU 1.
 * `accounting` turns that mode on, and has a line for each ended process of GPU 1: its start in us, ms, percent and MiB.
 * Starts and shutdowns are logged in `log`. GPU 0 has performance counters and NVLink, and GPU 1 has neither. */
#include <limits.h>
#include <nvml.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define MIB (1ULL << 20)
struct nvmlDevice_st { unsigned gpu, instance; };
struct nvmlEventSet_st { nvmlDevice_t device; };
struct nvmlGpmSample_st { unsigned instance, order; };
static struct nvmlDevice_st gpus[] = {{0, 0}, {1, 0}}, instances[] = {{0, 3}, {0, 5}};
static unsigned held, taken;

static const char *path(const char *name) {
    static _Thread_local char buffer[4096];
    snprintf(buffer, sizeof buffer, "%s/%s", getenv("STAND_IN"), name);
    return buffer;
}
static int is(const char *fault) { return access(path(fault), F_OK) == 0; }
static nvmlReturn_t note(const char *what) {
    FILE *log = fopen(path("log"), "a");
    fprintf(log, "%s %u\n", what, held);
    fclose(log);
    return NVML_SUCCESS;
}
static nvmlReturn_t health(nvmlDevice_t device) {
    if (is("broken")) return NVML_ERROR_UNKNOWN;
    return device->gpu == 1 && is("lost") ? NVML_ERROR_GPU_IS_LOST : NVML_SUCCESS;
}
static int divided(nvmlDevice_t device) { return device->gpu == 0 && is("mig"); }

#define GIVE(value) { nvmlReturn_t result = health(device); if (!result) *out = (value); return result; }
#define TEXT(...) { snprintf(out, length, __VA_ARGS__); return health(device); }
#define EACH(first, second) (device->gpu ? (second) : (first))
#define BLANK(value) (is("blank") ? UINT_MAX : (value))

nvmlReturn_t nvmlInit_v2(void) { return is("no-driver") ? NVML_ERROR_DRIVER_NOT_LOADED : is("mismatch") ? NVML_ERROR_LIB_RM_VERSION_MISMATCH : note("init"); }
nvmlReturn_t nvmlShutdown(void) { return note("shutdown"); }
nvmlReturn_t nvmlSystemGetDriverVersion(char *out, unsigned length) { return snprintf(out, length, "590.1"), NVML_SUCCESS; }
nvmlReturn_t nvmlSystemGetProcessName(unsigned pid, char *out, unsigned length) { return snprintf(out, length, "solver%u", pid), NVML_SUCCESS; }
nvmlReturn_t nvmlDeviceGetCount_v2(unsigned *out) { return *out = 2, NVML_SUCCESS; }
nvmlReturn_t nvmlDeviceGetHandleByIndex_v2(unsigned index, nvmlDevice_t *out) {
    nvmlDevice_t device = &gpus[index];
    if ((index == 1 && is("cgroup")) || is("closed")) return NVML_ERROR_NO_PERMISSION;
    GIVE(device)
}
nvmlReturn_t nvmlDeviceGetUUID(nvmlDevice_t device, char *out, unsigned length) {
    if (device->instance) TEXT("MIG-%u", device->instance)
    TEXT("GPU-%s", EACH("aa", "bb"))
}
nvmlReturn_t nvmlDeviceGetName(nvmlDevice_t device, char *out, unsigned length) TEXT("Simulated GPU")
nvmlReturn_t nvmlDeviceGetSerial(nvmlDevice_t device, char *out, unsigned length) TEXT("%04u", device->gpu)
nvmlReturn_t nvmlDeviceGetPciInfo_v3(nvmlDevice_t device, nvmlPciInfo_t *out) { return sprintf(out->busId, "00000000:%X:00.0", 0x3b + device->gpu), health(device); }
nvmlReturn_t nvmlDeviceGetMinorNumber(nvmlDevice_t device, unsigned *out) GIVE(EACH(1, 0))
nvmlReturn_t nvmlDeviceGetComputeMode(nvmlDevice_t device, nvmlComputeMode_t *out) GIVE(NVML_COMPUTEMODE_EXCLUSIVE_PROCESS)
nvmlReturn_t nvmlDeviceGetMaxClockInfo(nvmlDevice_t device, nvmlClockType_t type, unsigned *out) GIVE(2000 + type)
nvmlReturn_t nvmlDeviceGetClockInfo(nvmlDevice_t device, nvmlClockType_t type, unsigned *out) GIVE(BLANK(1000 + type))
nvmlReturn_t nvmlDeviceGetEnforcedPowerLimit(nvmlDevice_t device, unsigned *out) GIVE(700000)
nvmlReturn_t nvmlDeviceGetPowerUsage(nvmlDevice_t device, unsigned *out) GIVE(BLANK(68000))
nvmlReturn_t nvmlDeviceGetTotalEnergyConsumption(nvmlDevice_t device, unsigned long long *out) GIVE(is("blank") ? ULLONG_MAX : 1234500)
nvmlReturn_t nvmlDeviceGetTemperature(nvmlDevice_t device, nvmlTemperatureSensors_t sensor, unsigned *out) GIVE(BLANK(is("hot") ? 90 : 41))
nvmlReturn_t nvmlDeviceGetPerformanceState(nvmlDevice_t device, nvmlPstates_t *out) GIVE(is("blank") ? NVML_PSTATE_UNKNOWN : NVML_PSTATE_2)
nvmlReturn_t nvmlDeviceGetCurrentClocksThrottleReasons(nvmlDevice_t device, unsigned long long *out)
    GIVE(EACH(nvmlClocksEventReasonGpuIdle, nvmlClocksEventReasonSwPowerCap | (is("hot") ? nvmlClocksThrottleReasonHwThermalSlowdown : 0)))
nvmlReturn_t nvmlDeviceGetTotalEccErrors(nvmlDevice_t device, nvmlMemoryErrorType_t type, nvmlEccCounterType_t counter, unsigned long long *out) {
    if (device->gpu == 1 || counter != NVML_VOLATILE_ECC) return NVML_ERROR_NOT_SUPPORTED;
    GIVE(type == NVML_MEMORY_ERROR_TYPE_CORRECTED ? 7 : 1)
}
nvmlReturn_t nvmlDeviceGetPcieThroughput(nvmlDevice_t device, nvmlPcieUtilCounter_t counter, unsigned *out) GIVE(BLANK(counter == NVML_PCIE_UTIL_TX_BYTES ? 1 : 2))
nvmlReturn_t nvmlDeviceGetPcieReplayCounter(nvmlDevice_t device, unsigned *out) GIVE(BLANK(3))
nvmlReturn_t nvmlDeviceGetCurrPcieLinkGeneration(nvmlDevice_t device, unsigned *out) GIVE(5)
nvmlReturn_t nvmlDeviceGetCurrPcieLinkWidth(nvmlDevice_t device, unsigned *out) GIVE(16)
nvmlReturn_t nvmlDeviceGetMemoryInfo_v2(nvmlDevice_t device, nvmlMemory_v2_t *out) {
    if (out->version != nvmlMemory_v2) return NVML_ERROR_ARGUMENT_VERSION_MISMATCH;
    GIVE(((nvmlMemory_v2_t){.version = nvmlMemory_v2, .total = (device->instance ? 10 : 80) * MIB, .used = (1 + device->instance) * MIB}))
}
nvmlReturn_t nvmlDeviceGetUtilizationRates(nvmlDevice_t device, nvmlUtilization_t *out) {
    while (is("hang")) usleep(10000);
    if (divided(device)) return NVML_ERROR_NOT_SUPPORTED;
    GIVE(((nvmlUtilization_t){.gpu = BLANK(EACH(0, 95)), .memory = 9}))
}

nvmlReturn_t nvmlDeviceGetFieldValues(nvmlDevice_t device, int count, nvmlFieldValue_t *fields) {
    for (nvmlFieldValue_t *field = fields; field < fields + count; field++) {
        unsigned long long value = 0, links = field->scopeId == UINT_MAX ? 18 : 1;
        int known = 1;
        switch (field->fieldId) {
        case NVML_FI_DEV_POWER_INSTANT: value = 70000; break;
        case NVML_FI_DEV_POWER_AVERAGE: value = 68000; break;
        case NVML_FI_DEV_MEMORY_TEMP: value = 50; break;
        case NVML_FI_DEV_NVLINK_THROUGHPUT_DATA_TX: value = 10 * links; break;
        case NVML_FI_DEV_NVLINK_THROUGHPUT_DATA_RX: value = 20 * links; break;
        case NVML_FI_DEV_NVLINK_LINK_COUNT: value = 18; break;
        case NVML_FI_DEV_NVLINK_CRC_FLIT_ERROR_COUNT_TOTAL: case NVML_FI_DEV_NVLINK_REPLAY_ERROR_COUNT_TOTAL: value = is("ampere") ? 3 : 0; break;
        case NVML_FI_DEV_NVLINK_ERROR_DL_CRC: known = !is("ampere"), value = field->scopeId == 17 ? 4 : 0; break;
        case NVML_FI_DEV_NVLINK_COUNT_RCV_ERRORS: known = is("blackwell"), value = 1; break;
        default: known = 0;
        }
        field->nvmlReturn = known && device->gpu == 0 ? NVML_SUCCESS : NVML_ERROR_NOT_SUPPORTED;
        field->valueType = NVML_VALUE_TYPE_UNSIGNED_LONG_LONG;
        field->value.ullVal = is("blank") ? 9223372036854775794ULL : value;
    }
    return health(device);
}

nvmlReturn_t nvmlDeviceGetMigMode(nvmlDevice_t device, unsigned *out, unsigned *pending) GIVE(*pending = divided(device))
nvmlReturn_t nvmlDeviceGetMaxMigDeviceCount(nvmlDevice_t device, unsigned *out) GIVE(7)
nvmlReturn_t nvmlDeviceGetMigDeviceHandleByIndex(nvmlDevice_t device, unsigned index, nvmlDevice_t *out) {
    if (index != 0 && index != 4) return NVML_ERROR_NOT_FOUND;
    GIVE(&instances[index / 4])
}
nvmlReturn_t nvmlDeviceGetGpuInstanceId(nvmlDevice_t device, unsigned *out) GIVE(device->instance)
nvmlReturn_t nvmlDeviceGetComputeInstanceId(nvmlDevice_t device, unsigned *out) GIVE(0)
nvmlReturn_t nvmlDeviceGetAttributes_v2(nvmlDevice_t device, nvmlDeviceAttributes_t *out) GIVE((nvmlDeviceAttributes_t){.multiprocessorCount = 14})

nvmlReturn_t nvmlDeviceGetComputeRunningProcesses_v3(nvmlDevice_t device, unsigned *count, nvmlProcessInfo_t *out) {
    if (divided(device) && !device->instance) return NVML_ERROR_NO_PERMISSION;
    unsigned room = *count;
    *count = device->instance == 5 ? 1 : EACH(0, 2);
    if (room < *count) return NVML_ERROR_INSUFFICIENT_SIZE;
    for (unsigned at = 0; at < *count; at++)
        out[at] = device->instance ? (nvmlProcessInfo_t){50, 4 * MIB, 5, 0}
                                   : (nvmlProcessInfo_t){100 + at, at ? (unsigned long long)NVML_VALUE_NOT_AVAILABLE : MIB, UINT_MAX, UINT_MAX};
    return health(device);
}
nvmlReturn_t nvmlDeviceGetProcessUtilization(nvmlDevice_t device, nvmlProcessUtilizationSample_t *out, unsigned *count, unsigned long long since) {
    if (divided(device)) return NVML_ERROR_NOT_SUPPORTED;
    if (since >= 2000) return NVML_ERROR_NOT_FOUND;
    *count = 2;
    if (!out) return NVML_ERROR_INSUFFICIENT_SIZE;
    out[0] = (nvmlProcessUtilizationSample_t){.pid = 100, .timeStamp = 2000, .smUtil = 95};
    out[1] = (nvmlProcessUtilizationSample_t){.pid = 100, .timeStamp = 1000, .smUtil = 10};
    return NVML_SUCCESS;
}

/* How many processes have ended. That with the id 1 + AT goes to `out`. */
static unsigned accounted(nvmlDevice_t device, unsigned at, nvmlAccountingStats_t *out) {
    FILE *file = device->gpu == 1 ? fopen(path("accounting"), "r") : NULL;
    nvmlAccountingStats_t run = {0};
    unsigned count = 0;
    while (file && fscanf(file, "%llu %llu %u %llu", &run.startTime, &run.time, &run.gpuUtilization, &run.maxMemoryUsage) == 4)
        if (count++ == at) *out = run, out->maxMemoryUsage *= MIB;
    if (file) fclose(file);
    return count;
}
nvmlReturn_t nvmlDeviceGetAccountingMode(nvmlDevice_t device, nvmlEnableState_t *out) GIVE(is("accounting") ? NVML_FEATURE_ENABLED : NVML_FEATURE_DISABLED)
nvmlReturn_t nvmlDeviceGetAccountingBufferSize(nvmlDevice_t device, unsigned *out) GIVE(4000)
nvmlReturn_t nvmlDeviceGetAccountingPids(nvmlDevice_t device, unsigned *count, unsigned *out) {
    unsigned room = *count;
    *count = accounted(device, UINT_MAX, NULL);
    if (room < *count) return NVML_ERROR_INSUFFICIENT_SIZE;
    for (unsigned at = 0; at < *count; at++) out[at] = 1 + at;
    return health(device);
}
nvmlReturn_t nvmlDeviceGetAccountingStats(nvmlDevice_t device, unsigned pid, nvmlAccountingStats_t *out) {
    return pid - 1 < accounted(device, pid - 1, out) ? health(device) : NVML_ERROR_NOT_FOUND;
}

nvmlReturn_t nvmlEventSetCreate(nvmlEventSet_t *out) { return held++, *out = calloc(1, sizeof **out), NVML_SUCCESS; }
nvmlReturn_t nvmlEventSetFree(nvmlEventSet_t set) { return held--, free(set), NVML_SUCCESS; }
nvmlReturn_t nvmlDeviceRegisterEvents(nvmlDevice_t device, unsigned long long types, nvmlEventSet_t set) {
    set->device = device;
    return device->gpu == 1 && types == nvmlEventTypeXidCriticalError ? NVML_SUCCESS : NVML_ERROR_NOT_SUPPORTED;
}
nvmlReturn_t nvmlEventSetWait_v2(nvmlEventSet_t set, nvmlEventData_t *out, unsigned milliseconds) {
    FILE *file = fopen(path("xid"), "r");
    if (!file) return NVML_ERROR_TIMEOUT;
    *out = (nvmlEventData_t){.device = set->device, .eventType = nvmlEventTypeXidCriticalError};
    int whole = fscanf(file, "%llu", &out->eventData) == 1;
    fclose(file);
    return whole && unlink(path("xid")) == 0 ? NVML_SUCCESS : NVML_ERROR_TIMEOUT;
}

nvmlReturn_t nvmlGpmQueryDeviceSupport(nvmlDevice_t device, nvmlGpmSupport_t *out) { return out->isSupportedDevice = device->gpu == 0, NVML_SUCCESS; }
nvmlReturn_t nvmlGpmSampleAlloc(nvmlGpmSample_t *out) { return held++, *out = calloc(1, sizeof **out), NVML_SUCCESS; }
nvmlReturn_t nvmlGpmSampleFree(nvmlGpmSample_t sample) { return held--, free(sample), NVML_SUCCESS; }
nvmlReturn_t nvmlGpmSampleGet(nvmlDevice_t device, nvmlGpmSample_t out) GIVE(((struct nvmlGpmSample_st){0, ++taken}))
nvmlReturn_t nvmlGpmMigSampleGet(nvmlDevice_t device, unsigned instance, nvmlGpmSample_t out) GIVE(((struct nvmlGpmSample_st){instance, ++taken}))
nvmlReturn_t nvmlGpmMetricsGet(nvmlGpmMetricsGet_t *request) {
    nvmlGpmSample_t first = request->sample1, second = request->sample2;
    if (request->version != NVML_GPM_METRICS_GET_VERSION || first->instance != second->instance || first->order >= second->order)
        return NVML_ERROR_INVALID_ARGUMENT;
    for (nvmlGpmMetric_t *metric = request->metrics; metric < request->metrics + request->numMetrics; metric++) {
        unsigned id = metric->metricId;
        metric->value = id == NVML_GPM_METRIC_SM_UTIL ? 60.5 + first->instance : id == NVML_GPM_METRIC_SM_OCCUPANCY ? 25 : id == NVML_GPM_METRIC_PCIE_TX_PER_SEC ? 0.5 : 1.5;
        if (is("blank")) metric->value = 140737488355328.0;
    }
    return NVML_SUCCESS;
}
