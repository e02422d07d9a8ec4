import { GetObjectCommand, ListObjectsV2Command, PutObjectCommand, S3Client } from "@aws-sdk/client-s3";

export default async () => {
  // Its constructor reads the clock, which would keep the module out of an image.
  const s3 = new S3Client({
    endpoint: process.env.MOCK,
    region: "eu-west-1",
    forcePathStyle: true,
    credentials: { accessKeyId: "id", secretAccessKey: process.env.SIGNING_KEY },
  });
  const object = { Bucket: "bucket", Key: "note.txt" };
  const put = await s3.send(new PutObjectCommand({ ...object, Body: "héllo" }));
  const got = await s3.send(new GetObjectCommand(object));
  const text = await got.Body.transformToString();
  const listed = await s3.send(new ListObjectsV2Command({ Bucket: "bucket" }));
  const missing = await s3.send(new GetObjectCommand({ ...object, Key: "no" })).catch((e) => e.name);
  return [put.ETag, text, listed.Contents, missing];
};
