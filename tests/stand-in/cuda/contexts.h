/* Contexts, and their limits. */

enum { MULTIPROCESSORS = 108, THREADS_PER_MULTIPROCESSOR = 2048, STACK_SIZE = 0 };

static struct context primaries[MAX_GPUS];

static int grow_context(struct context *context, u64 bytes) {
    TRY(resize(context->gpu, 0, context->bytes, bytes));
    context->bytes = bytes;
    return OK;
}

static int activate(struct context *context, int device) {
    *context = (struct context){visible[device], .retains = context->retains, .limits = {1024, MIB, 8 * MIB}};
    TRY(grow_context(context, CONTEXT_BYTES));
    context->is_active = 1;
    return OK;
}

static void finish_work_of(struct context *context);

static int deactivate(struct context *context) {
    finish_work_of(context);
    for (struct block *block = blocks; block < blocks + MAX_BLOCKS; block++)
        if (block->context == context) remove_block(block);
    context->is_active = 0;
    return grow_context(context, 0);
}

int cuDevicePrimaryCtxRetain(struct context **context, int device) {
    ON_DEVICE(device);
    if (!primaries[device].is_active) TRY(activate(&primaries[device], device));
    (*context = &primaries[device])->retains++;
    return OK;
}

int cuDevicePrimaryCtxRelease_v2(int device) {
    ON_DEVICE(device);
    if (!primaries[device].retains) return NO_CONTEXT;
    return --primaries[device].retains ? OK : deactivate(&primaries[device]);
}

int cuDevicePrimaryCtxReset_v2(int device) { ON_DEVICE(device); return deactivate(&primaries[device]); }

int cuDevicePrimaryCtxGetState(int device, unsigned *flags, int *is_active) {
    ON_DEVICE(device);
    *flags = 0, *is_active = primaries[device].is_active;
    return OK;
}

int cuCtxSetCurrent(struct context *context) { STARTED; CURRENT = context; return OK; }
int cuCtxGetCurrent(struct context **context) { STARTED; *context = CURRENT; return OK; }
int cuCtxGetDevice(int *device) { IN_CONTEXT; *device = device_of(CURRENT->gpu); return OK; }
int cuCtxGetDevice_v2(int *device, struct context *context) { return context ? (*device = device_of(context->gpu), OK) : cuCtxGetDevice(device); }
int cuCtxPushCurrent_v2(struct context *context) { STARTED; context_stack[++context_depth] = context; return OK; }

int cuCtxPopCurrent_v2(struct context **context) {
    STARTED;
    if (!CURRENT) return NO_CONTEXT;
    if (context) *context = CURRENT;
    CURRENT = NULL;
    if (context_depth) context_depth--;
    return OK;
}

int cuCtxCreate_v2(struct context **context, unsigned flags, int device) {
    (void)flags;
    ON_DEVICE(device);
    TRY(activate(*context = calloc(1, sizeof **context), device));
    return cuCtxPushCurrent_v2(*context);
}

int cuCtxCreate_v4(struct context **context, void *parameters, unsigned flags, int device) {
    (void)parameters;
    return cuCtxCreate_v2(context, flags, device);
}

int cuCtxDestroy_v2(struct context *context) {
    STARTED;
    if (context == CURRENT) cuCtxPopCurrent_v2(NULL);
    return deactivate(context);
}

int cuCtxGetLimit(u64 *value, unsigned limit) { IN_CONTEXT; return limit < 3 ? (*value = CURRENT->limits[limit], OK) : INVALID; }

int cuCtxSetLimit(unsigned limit, u64 value) {
    IN_CONTEXT;
    if (limit >= 3) return INVALID;
    u64 copies = limit == STACK_SIZE ? MULTIPROCESSORS * THREADS_PER_MULTIPROCESSOR : 1;
    TRY(grow_context(CURRENT, CURRENT->bytes + (value - CURRENT->limits[limit]) * copies));
    CURRENT->limits[limit] = value;
    return OK;
}
