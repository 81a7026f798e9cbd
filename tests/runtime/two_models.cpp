// Runs two exported models from several threads, and compares them with what Python wrote into the working folder.
#include <algorithm>
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <fstream>
#include <iterator>
#include <string>
#include <thread>
#include <vector>

#include "decoder/decoder.h"
#include "lookup/lookup.h"

#define CHECK(holds) \
  if (!(holds)) std::fprintf(stderr, "line %d: %s; %s\n", __LINE__, decoder_last_error(), lookup_last_error()), std::_Exit(1)

template <class T> std::vector<T> load(const std::string &name) {
  std::ifstream file(name + ".bin", std::ios::binary);
  const std::string bytes(std::istreambuf_iterator<char>(file), {});
  CHECK(!bytes.empty());
  std::vector<T> values(bytes.size() / sizeof(T));
  std::memcpy(values.data(), bytes.data(), bytes.size());
  return values;
}

template <class T> intarsia_tensor tensor(std::vector<T> &values, std::vector<int64_t> shape = {}) {
  intarsia_tensor made{values.data(), values.size() * sizeof(T), int(shape.size()), {}, nullptr};
  std::copy(shape.begin(), shape.end(), made.shape);
  return made;
}

// A sanitizer changes which multiplications the compiler fuses with additions.
bool close(const std::vector<float> &ours, const std::vector<float> &expected) {
  return std::equal(ours.begin(), ours.end(), expected.begin(), expected.end(),
                    [](float a, float b) { return std::abs(a - b) < 1e-4; });
}

intarsia_status step(decoder_context *session, std::vector<int64_t> ids, int64_t batch, std::vector<float> &logits) {
  const int64_t count = ids.size() / batch, total = decoder_length(session) + count;
  std::vector<int64_t> mask(batch * total, 1);
  intarsia_tensor inputs[4] = {tensor(ids, {batch, count}), tensor(mask, {batch, total})}, outputs[3] = {};
  if (const auto status = decoder_output_shapes(session, inputs, outputs)) return status;
  logits = std::vector<float>(outputs[0].bytes / sizeof(float));
  outputs[0].data = logits.data();
  return decoder_run(session, inputs, outputs);
}

void converse(decoder_context *session, int batch) {
  std::vector<float> logits;
  for (int turn = 0; turn < 6; turn++) {
    const auto name = std::to_string(batch) + "-" + std::to_string(turn);
    CHECK(step(session, std::vector<int64_t>(batch, 50), batch, logits) == INTARSIA_BAD_INPUT);
    CHECK(std::strstr(decoder_last_error(), "index outside"));
    CHECK(step(session, std::vector<int64_t>(9 * batch), batch, logits) == INTARSIA_NOT_TUNED);
    CHECK(step(session, load<int64_t>("ids-" + name), batch, logits) == INTARSIA_OK);
    CHECK(close(logits, load<float>("logits-" + name)));
  }
  CHECK(decoder_length(session) == 21);
  CHECK(step(session, std::vector<int64_t>(batch), batch, logits) == INTARSIA_SESSION_FULL);
  decoder_reset(session);
}

void look_up(lookup_context *context) {
  auto rows = load<int64_t>("rows");
  const auto expected = load<float>("y");
  std::vector<float> y(expected.size());
  std::vector<int64_t> size(1);
  intarsia_tensor inputs[] = {tensor(rows, {int64_t(rows.size())})}, outputs[] = {tensor(y), tensor(size)};
  CHECK(lookup_run(context, inputs, outputs) == INTARSIA_OK);
  CHECK(close(y, expected) && size[0] == int64_t(rows.size()) && outputs[0].shape[1] == 96);
  outputs[0].bytes--;
  CHECK(lookup_run(context, inputs, outputs) == INTARSIA_BAD_INPUT);
  outputs[0].bytes++, inputs[0].rank = 2;
  CHECK(lookup_run(context, inputs, outputs) == INTARSIA_BAD_INPUT);
}

int main() {
  decoder_model *decoder;
  lookup_model *lookup;
  size_t count;
  CHECK(decoder_version() == INTARSIA_API_VERSION);
  const intarsia_port *ports = decoder_inputs(&count);
  CHECK(count == 4 && !std::strcmp(ports[0].name, "input_ids") && ports[0].greatest[1] == 8 && ports[2].is_state);
  CHECK(decoder_open("lookup/weights.bin", 2, &decoder) == INTARSIA_BAD_WEIGHTS && !decoder);
  CHECK(decoder_open("decoder/weights.bin", 2, &decoder) == INTARSIA_OK);
  CHECK(lookup_open("lookup/weights.bin", 3, &lookup) == INTARSIA_OK);
  std::vector<std::thread> threads;
  for (int number = 0; number < 4; number++)
    threads.emplace_back([=] {
      decoder_context *session;
      lookup_context *context;
      CHECK(lookup_open_session(lookup, &context) == INTARSIA_BAD_INPUT);
      CHECK(decoder_open_session(decoder, &session) == INTARSIA_OK);
      CHECK(lookup_open_context(lookup, &context) == INTARSIA_OK);
      for (int round = 0; round < 4; round++) look_up(context), converse(session, 1 + (number + round) % 2);
      decoder_close_context(session);
      lookup_close_context(context);
    });
  for (auto &thread : threads) thread.join();
  decoder_close(decoder);
  lookup_close(lookup);
}
