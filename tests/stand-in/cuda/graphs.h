/* Graphs, and their capture. An executable graph has the handle of the graph that it was made from. */

enum { MAX_NODES = 8, CHILD_GRAPH = 4, EMPTY = 5, MEM_ALLOC = 10 };

struct node { int kind; u64 address, bytes; struct pool *pool; int is_freed; struct graph *child; };
struct graph { struct node nodes[MAX_NODES]; int count; };
struct allocation_node { struct properties pool; u64 rest_of_pool[9], accesses, access_count, bytes, address; };
#define EACH_NODE(node, graph) for (struct node *node = graph->nodes; node < graph->nodes + graph->count; node++)

static struct pool graph_pools[MAX_GPUS];

/* A node has its address at once, and its memory only when its graph is uploaded. */
static int add_node(u64 *address, struct graph *graph, struct gpu *gpu, u64 bytes) {
    struct pool *pool = &graph_pools[device_of(gpu)];
    pool->gpu = gpu;
    TRY(add_block(address, (struct block){POOLED, .bytes = bytes, .pool = pool}));
    graph->nodes[graph->count++] = (struct node){MEM_ALLOC, *address, bytes, pool, 0, NULL};
    return OK;
}

static int add_free_node(struct graph *graph, u64 address) {
    EACH_NODE(node, graph) if (node->address == address) return node->is_freed = 1, OK;
    return INVALID;
}

int cuGraphCreate(struct graph **graph, unsigned flags) { STARTED; *graph = calloc(1, sizeof **graph); return flags ? INVALID : OK; }

int cuStreamBeginCapture_v2(struct stream *stream, int mode) {
    if (is_default(stream)) return INVALID;
    is_capturing = mode != RELAXED, is_capture_spoilt = 0;
    return cuGraphCreate(&stream->capture, 0);
}

int cuStreamEndCapture(struct stream *stream, struct graph **graph) {
    STARTED;
    *graph = stream->capture, stream->capture = NULL, is_capturing = 0;
    return is_capture_spoilt ? CAPTURE_INVALIDATED : OK;
}

int cuGraphAddMemAllocNode(struct node **node, struct graph *graph, void *after, u64 count, struct allocation_node *parameters) {
    (void)after, (void)count;
    IN_CONTEXT;
    *node = &graph->nodes[graph->count];
    if (!gpu_at(parameters->pool.location)) return INVALID;
    return add_node(&parameters->address, graph, gpu_at(parameters->pool.location), parameters->bytes);
}

int cuGraphAddNode_v2(struct node **node, struct graph *graph, void *after, void *edges, u64 count, int *parameters) {
    (void)edges;
    if (*parameters == MEM_ALLOC) return cuGraphAddMemAllocNode(node, graph, after, count, (void *)(parameters + 4));
    *(*node = &graph->nodes[graph->count++]) = (struct node){*parameters, .child = *(struct graph **)(parameters + 4)};
    return *parameters == CHILD_GRAPH || *parameters == EMPTY ? OK : NOT_SUPPORTED;
}

int cuGraphGetNodes(struct graph *graph, struct node **nodes, u64 *count) {
    STARTED;
    for (u64 at = 0; nodes && at < *count; at++) nodes[at] = at < (u64)graph->count ? &graph->nodes[at] : NULL;
    if (!nodes || *count > (u64)graph->count) *count = graph->count;
    return OK;
}

int cuGraphNodeGetType(struct node *node, int *kind) { STARTED; *kind = node->kind; return OK; }
int cuGraphChildGraphNodeGetGraph(struct node *node, struct graph **child) { STARTED; *child = node->child; return node->kind == CHILD_GRAPH ? OK : INVALID; }

int cuGraphMemAllocNodeGetParams(struct node *node, struct allocation_node *parameters) {
    STARTED;
    if (node->kind != MEM_ALLOC) return INVALID;
    *parameters = (struct allocation_node){{1, 0, {1, node->pool - graph_pools}}, .bytes = node->bytes, .address = node->address};
    return OK;
}

static void add_up(struct graph *graph, u64 *needed) {
    EACH_NODE(node, graph)
        if (node->kind == MEM_ALLOC) needed[node->pool - graph_pools] += node->bytes;
        else if (node->kind == CHILD_GRAPH) add_up(node->child, needed);
}

static int back(struct graph *graph, struct stream *stream) {
    u64 needed[MAX_GPUS] = {0};
    add_up(graph, needed);
    for (int device = 0; device < visible_count; device++) TRY(make_room(&graph_pools[device], needed[device], stream));
    return OK;
}

/* What a graph does not free itself stays allocated. */
static void run(struct graph *graph, struct stream *stream) {
    EACH_NODE(node, graph)
        if (node->kind == MEM_ALLOC) use_room(node->pool, node->bytes, stream);
        else if (node->kind == CHILD_GRAPH) run(node->child, stream);
    EACH_NODE(node, graph) if (node->is_freed) defer_free(node->pool, node->bytes, stream);
}

int cuGraphUpload(struct graph *graph, struct stream *stream) { ON_STREAM(stream); return back(graph, stream); }

int cuGraphLaunch(struct graph *graph, struct stream *stream) {
    ON_STREAM(stream);
    TRY(back(graph, stream));
    run(graph, stream);
    return OK;
}

int cuGraphInstantiateWithFlags(struct graph **executable, struct graph *graph, u64 flags) { STARTED; *executable = graph; return flags ? INVALID : OK; }

struct instantiation { u64 flags; struct stream *upload_stream; };

int cuGraphInstantiateWithParams(struct graph **executable, struct graph *graph, struct instantiation *parameters) {
    enum { UPLOAD = 2 };
    STARTED;
    *executable = graph;
    return parameters->flags & UPLOAD ? back(graph, parameters->upload_stream) : OK;
}

int cuDeviceGraphMemTrim(int device) { ON_DEVICE(device); return trim_to(&graph_pools[device], 0); }

int cuDeviceGetGraphMemAttribute(int device, int attribute, u64 *value) {
    enum { GRAPH_RESERVED = 2 };
    ON_DEVICE(device);
    *value = graph_pools[device].reserved;
    return attribute == GRAPH_RESERVED ? OK : INVALID;
}
