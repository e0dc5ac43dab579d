/* The part of EVPath's interface that the benchmark calls. Its package has no headers. */
#pragma once

typedef struct manager *CManager;
typedef struct attributes *attr_list;
typedef struct source *EVsource;
typedef int EVstone, EVaction;

/* Lists of both end with a zeroed entry. */
typedef struct {
    const char *name, *type;
    int size, offset;
} FMField;
typedef struct {
    const char *name;
    FMField *fields;
    int size;
    void *options;
} FMFormat;

typedef int (*EVhandler)(CManager, void *event, void *data, attr_list);

CManager CManager_create(void);
int CMlisten(CManager);
void CMrun_network(CManager);
attr_list CMget_contact_list(CManager);
char *attr_list_to_string(attr_list);
attr_list attr_list_from_string(const char *);

EVstone EValloc_stone(CManager);
char *create_filter_action_spec(FMFormat *, const char *code);
char *create_transform_action_spec(FMFormat *in, FMFormat *out, const char *code);
EVaction EVassoc_immediate_action(CManager, EVstone, char *spec, void *data);
EVaction EVassoc_terminal_action(CManager, EVstone, FMFormat *, EVhandler, void *data);
EVaction EVassoc_bridge_action(CManager, EVstone, attr_list contact, EVstone remote);
int EVaction_set_output(CManager, EVstone, EVaction, int port, EVstone next);
EVsource EVcreate_submit_handle(CManager, EVstone, FMFormat *);
void EVsubmit(EVsource, void *event, attr_list);
