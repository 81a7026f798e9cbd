# Builds libMODEL.a, libMODEL.so and example. CFLAGS and LDFLAGS add to the flags that the kernels were tuned with.
.DEFAULT_GOAL := all
include kernels.mk

OBJECTS := runtime.o $(KERNELS)

.PHONY: all clean
all: libMODEL.a libMODEL.so example

libMODEL.a: $(OBJECTS)
	$(RM) $@
	$(AR) rcs $@ $^

libMODEL.so: $(OBJECTS)
	$(CC) $(CFLAGS) $(LDFLAGS) -shared -o $@ $^ -lm -pthread

example: example.o libMODEL.a
	$(CC) $(CFLAGS) $(LDFLAGS) -o $@ $^ -lm -pthread

runtime.o example.o: OWN_FLAGS := -O2 -pthread
runtime.o example.o: MODEL.h
runtime.o: program.inc team.c

%.o: %.c
	$(CC) $(OWN_FLAGS) -fPIC -fvisibility=hidden $(CFLAGS) -c -o $@ $<

clean:
	$(RM) $(OBJECTS) example.o example libMODEL.a libMODEL.so
