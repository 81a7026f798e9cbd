/* Runs the model once: ./example INPUT.npy...
 * It takes a file for each input, in order, and writes 0.npy, 1.npy and so on. weights.bin must lie beside it. */
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "MODEL.h"

#define NPY_MAGIC "\x93NUMPY"

static void require(int holds, const char *subject, const char *problem) {
  if (holds) return;
  fprintf(stderr, "error: %s: %s\n", subject, problem);
  exit(1);
}

static void check(intarsia_status status) { require(status == INTARSIA_OK, "MODEL", MODEL_last_error()); }

static void *allocate(size_t bytes) {
  void *data = calloc(bytes + 1, 1);
  require(data != NULL, "MODEL", "out of memory");
  return data;
}

/* NumPy's code for the type, such as f4. It stores the types that it does not know as raw bytes. */
static void type_code(const intarsia_port *port, char code[8]) {
  const char *type = port->type;
  const int raw = !strcmp(type, "bfloat16") || strchr(type, '_');
  snprintf(code, 8, "%c%d'", raw ? 'V' : type[0], (int)port->element_bytes);
}

static void read_npy(const char *path, const intarsia_port *port, intarsia_tensor *tensor, int *order) {
  FILE *file = fopen(path, "rb");
  require(file != NULL, path, "cannot be read");
  unsigned char start[12] = {0};
  require(fread(start, 1, 10, file) == 10 && !memcmp(start, NPY_MAGIC, 6), path, "is not an .npy file");
  require(start[6] == 1 || fread(start + 10, 1, 2, file) == 2, path, "is cut short");
  const size_t length = start[8] | start[9] << 8 | start[10] << 16 | (size_t)start[11] << 24;
  char *header = allocate(length), code[8], expected[96];
  require(fread(header, 1, length, file) == length, path, "is cut short");
  char *type = strstr(header, "'descr': '"), *size = strstr(header, "'shape': (");
  require(type && size && type[10], path, "has no type or shape");
  type_code(port, code);
  snprintf(expected, sizeof expected, "must hold %s", port->type);
  require(type[10] != '>' && !strncmp(type + 11, code, strlen(code)), path, expected);
  for (size += 10; *(size += strspn(size, ", ")) != ')';) {
    require(*size >= '0' && *size <= '9' && tensor->rank < INTARSIA_MAX_RANK, path, "has a bad shape");
    tensor->shape[tensor->rank++] = strtoll(size, &size, 10);
  }
  for (int axis = 0; axis < tensor->rank; axis++) order[axis] = tensor->rank - 1 - axis;
  tensor->order = strstr(header, "'fortran_order': True") ? order : NULL;
  const long first = ftell(file);
  require(first >= 0 && !fseek(file, 0, SEEK_END), path, "is not an ordinary file");
  tensor->bytes = ftell(file) - first;
  tensor->data = allocate(tensor->bytes);
  require(!fseek(file, first, SEEK_SET) && fread(tensor->data, 1, tensor->bytes, file) == tensor->bytes, path,
          "cannot be read");
  free(header);
  fclose(file);
}

static void write_npy(size_t number, const intarsia_port *port, const intarsia_tensor *tensor) {
  char path[32], code[8], header[512];
  snprintf(path, sizeof path, "%zu.npy", number);
  type_code(port, code);
  int length = sprintf(header, "{'descr': '<%s, 'fortran_order': False, 'shape': (", code);
  for (int axis = 0; axis < tensor->rank; axis++) length += sprintf(header + length, "%ld, ", (long)tensor->shape[axis]);
  length += sprintf(header + length, ")}");
  while ((10 + length + 1) % 64) header[length++] = ' ';
  header[length++] = '\n';
  FILE *file = fopen(path, "wb");
  require(file != NULL, path, "cannot be written");
  fprintf(file, NPY_MAGIC "%c%c%c%c%.*s", 1, 0, length & 255, length >> 8, length, header);
  require(fwrite(tensor->data, 1, tensor->bytes, file) == tensor->bytes && !fclose(file), path, "cannot be written");
}

int main(int argc, char **argv) {
  size_t input_count, output_count, given = argc - 1;
  const intarsia_port *input_ports = MODEL_inputs(&input_count), *output_ports = MODEL_outputs(&output_count);
  int complete = given <= input_count;
  for (size_t i = given; i < input_count; i++) complete &= input_ports[i].is_optional;
  if (!complete) {
    fprintf(stderr, "usage: %s, then an .npy file for each of these inputs:\n", argv[0]);
    for (size_t i = 0; i < input_count; i++) fprintf(stderr, "  %s (%s)\n", input_ports[i].name, input_ports[i].type);
    return 2;
  }
  intarsia_tensor inputs[input_count + 1], outputs[output_count];
  int orders[input_count + 1][INTARSIA_MAX_RANK];
  memset(inputs, 0, sizeof inputs);
  memset(outputs, 0, sizeof outputs);
  for (size_t i = 0; i < given; i++) read_npy(argv[i + 1], &input_ports[i], &inputs[i], orders[i]);

  char weights[PATH_MAX + 16] = {0};
  require(readlink("/proc/self/exe", weights, PATH_MAX) > 0, argv[0], "cannot find its own folder");
  strcpy(strrchr(weights, '/'), "/weights.bin");

  MODEL_model *model;
  MODEL_context *context;
  check(MODEL_open(weights, 0, &model));
  check(MODEL_open_context(model, &context));
  check(MODEL_output_shapes(context, inputs, outputs));
  for (size_t i = 0; i < output_count; i++) outputs[i].data = allocate(outputs[i].bytes);
  check(MODEL_run(context, inputs, outputs));
  for (size_t i = 0; i < output_count; i++) write_npy(i, &output_ports[i], &outputs[i]);

  for (size_t i = 0; i < input_count; i++) free(inputs[i].data);
  for (size_t i = 0; i < output_count; i++) free(outputs[i].data);
  MODEL_close_context(context);
  MODEL_close(model);
  return 0;
}
