// The entry points of the two backends that the library embeds: host and faults.
#pragma once

#include <pagequilt/backend.h>

extern "C" const pq_backend_table* pq_embedded_backend();

/// Opens the backend of `*table` with `own` settings, and replaces the table with a wrapper's.
extern "C" pq_result pq_embedded_faults(pq_backend_table* table, const pq_backend_setting* own,
                                        size_t own_count, const char* profiles,
                                        const pq_backend_setting* settings, size_t count,
                                        pq_driver** driver, char* reason, size_t reason_size);
