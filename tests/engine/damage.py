"""Seeded damage to a GGUF file, aimed at the numbers in its header."""

import struct

import gguf

FLOATS = [float(text) for text in ["nan", "inf", "-1", "0.5", "1e-30", "1e30"]]
EDGES = [0, 1, 2, 3, 255, 2**15, 2**20, 2**24, 2**31 - 1, 2**31, 2**32, 2**50, 2**61, 2**63, -1]
EDGES += [int.from_bytes(struct.pack("<f", value), "little") for value in FLOATS]


class Victim:
    def __init__(self, path):
        reader = gguf.GGUFReader(path)
        self.path, self.sound, self.header_size = path, path.read_bytes(), reader.data_offset
        # (offset, size) of each length, count, type, dimension and offset, and of each setting.
        self.numbers, self.settings = [], []
        for field in [*reader.fields.values(), *(tensor.field for tensor in reader.tensors)]:
            at, found = field.offset, []
            for part in field.parts[:8]:
                if part.itemsize > 1 or part.size == 1:
                    found += [(at + i, part.itemsize) for i in range(0, part.nbytes, part.itemsize)]
                at += part.nbytes
            self.numbers += found
            is_number = len(field.types) == 1 and field.types != [gguf.GGUFValueType.STRING]
            if is_number and not field.name.startswith("GGUF."):
                self.settings += found[-1:]

    def damage(self, random):
        data = bytearray(self.sound)
        for _ in range(random.choice([1, 1, 2, 3])):
            if random.random() < 0.15:
                data[random.randrange(self.header_size)] = random.randrange(256)
                continue
            at, size = random.choice(random.choice([self.numbers, self.settings]) or self.numbers)
            old = int.from_bytes(data[at : at + size], "little")
            near = [old + 1, old - 1, old * 2, old // 2, old + 32, random.randrange(45)]
            new = random.choice(random.choice([EDGES, near]))
            data[at : at + size] = (new % 256**size).to_bytes(size, "little")
        if random.random() < 0.1:
            end = random.choice([self.header_size, len(data)])
            del data[end - random.randint(1, random.choice([40, end])) :]
        self.write(data)

    def restore(self):
        self.write(self.sound)

    def write(self, data):
        self.path.unlink()  # ext4 flushes a file that is truncated and written again
        self.path.write_bytes(data)
