# Writes the run file's container.

"Write an uncompressed zip file atomically. Julia's standard library has neither zip nor its CRC-32."
function write_zip(path, members)
    table = [foldl((crc, _) -> crc >> 1 ⊻ (0xEDB88320 * (crc & 0x1)), 1:8; init = UInt32(byte)) for byte in 0:255]
    crc32(text) = ~foldl((crc, byte) -> table[(crc⊻byte)&0xFF+1] ⊻ crc >> 8, codeunits(text); init = 0xFFFFFFFF)
    archive, directory = IOBuffer(), IOBuffer()
    for (name, text) in members
        size, offset = UInt32(sizeof(text)), UInt32(position(archive))
        entry = (0x0014, 0x0800, 0x0000, 0x0000, 0x0021, crc32(text), size, size, UInt16(sizeof(name)), 0x0000)
        write(archive, 0x04034B50, entry..., name, text)
        write(directory, 0x02014B50, 0x0014, entry..., zeros(UInt8, 10), offset, name)
    end
    count, size, offset = UInt16(length(members)), UInt32(position(directory)), UInt32(position(archive))
    write(archive, take!(directory), 0x06054B50, 0x00000000, count, count, size, offset, 0x0000)
    partial = "$path.$(getpid()).partial"
    write(partial, take!(archive))
    mv(partial, path; force = true)
end
