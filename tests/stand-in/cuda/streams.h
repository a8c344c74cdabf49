/* Streams, events and green contexts. Work is done at once, but the host learns of it only by synchronising. */

enum { RELAXED = 2, NOT_READY = 600, INVALID_HANDLE = 400, CAPTURE_UNSUPPORTED = 900, CAPTURE_INVALIDATED = 901 };

/* A green context is a handle of its own for a primary one. */
struct green { struct context *primary; };
struct stream { struct context *context; struct green *green; struct graph *capture; };
struct event { struct context *context; void *queue; u64 moment; int is_captured, queries; };

/* It counts the operations that have been put in any stream. */
static u64 moment;

/* The handles 0, 1 and 2 are the current context's default streams. */
static int is_default(struct stream *stream) { return (u64)stream <= 2; }
static struct context *context_of(struct stream *stream) { return is_default(stream) ? CURRENT : stream->context; }
static struct graph *capture_of(struct stream *stream) { return is_default(stream) ? NULL : stream->capture; }
static void *queue_of(struct stream *stream) { return is_default(stream) ? (void *)CURRENT : stream; }
/* A call on any other stream needs no current context. */
#define ON_STREAM(stream) STARTED; if (!context_of(stream) || !context_of(stream)->is_active) return NO_CONTEXT; ENTER(context_of(stream)->gpu)

/* While a capture is under way, some calls are refused and spoil it, unless their thread's mode is relaxed. */
static int is_capturing, is_capture_spoilt;
static __thread int capture_mode;
static int spoil_capture(void) { return is_capture_spoilt = 1, CAPTURE_UNSUPPORTED; }
#define NOT_IN_A_CAPTURE if (is_capturing && capture_mode != RELAXED) return spoil_capture()

int cuThreadExchangeStreamCaptureMode(int *mode) {
    int before = capture_mode;
    capture_mode = *mode, *mode = before;
    return OK;
}

int cuStreamCreate(struct stream **stream, unsigned flags) {
    (void)flags;
    IN_CONTEXT;
    (*stream = calloc(1, sizeof **stream))->context = CURRENT;
    return OK;
}

int cuStreamIsCapturing(struct stream *stream, int *status) { ON_STREAM(stream); *status = !!capture_of(stream); return OK; }

/* The first drivers with green contexts refuse their streams here. */
int cuStreamGetCtx(struct stream *stream, struct context **context) {
    ON_STREAM(stream);
    if (capture_of(stream)) return spoil_capture();
    if (!is_default(stream) && stream->green) return NOT_SUPPORTED;
    *context = context_of(stream);
    return OK;
}

int cuGreenCtxCreate(struct green **green, void *resources, int device, unsigned flags) {
    (void)resources, (void)flags;
    return cuDevicePrimaryCtxRetain(&(*green = calloc(1, sizeof **green))->primary, device);
}

int cuGreenCtxDestroy(struct green *green) { return cuDevicePrimaryCtxRelease_v2(device_of(green->primary->gpu)); }
int cuCtxFromGreenCtx(struct context **context, struct green *green) { return green ? (*context = green->primary, OK) : INVALID; }
int cuStreamGetGreenCtx(struct stream *stream, struct green **green) { ON_STREAM(stream); *green = is_default(stream) ? NULL : stream->green; return OK; }

int cuGreenCtxStreamCreate(struct stream **stream, struct green *green, unsigned flags, int priority) {
    enum { NON_BLOCKING = 1 };
    (void)priority;
    *(*stream = malloc(sizeof **stream)) = (struct stream){green->primary, green, NULL};
    return flags == NON_BLOCKING ? OK : INVALID;
}

int cuEventCreate(struct event **event, unsigned flags) {
    (void)flags;
    IN_CONTEXT;
    (*event = calloc(1, sizeof **event))->context = CURRENT;
    return OK;
}

/* The driver frees an event with its context, and would then read freed memory. */
#define ON_EVENT(event) STARTED; if (!event->context->is_active) abort(); ENTER(event->context->gpu)

int cuEventDestroy_v2(struct event *event) { ON_EVENT(event); free(event); return OK; }

int cuEventRecord(struct event *event, struct stream *stream) {
    ON_EVENT(event);
    if (event->context != context_of(stream)) return INVALID_HANDLE;
    *event = (struct event){event->context, queue_of(stream), ++moment, !!capture_of(stream), 0};
    return OK;
}

/* The GPU is a little behind the host. */
int cuEventQuery(struct event *event) {
    ON_EVENT(event);
    NOT_IN_A_CAPTURE;
    if (event->is_captured) return spoil_capture();
    return event->queries++ ? OK : NOT_READY;
}
