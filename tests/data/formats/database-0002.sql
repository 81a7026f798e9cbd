BEGIN TRANSACTION;
CREATE TABLE alembic_version (
	version_num VARCHAR(32) NOT NULL, 
	CONSTRAINT alembic_version_pkc PRIMARY KEY (version_num)
);
INSERT INTO "alembic_version" VALUES('0002');
CREATE TABLE cost_kinds (
	id INTEGER NOT NULL, 
	ops TEXT NOT NULL, 
	dtypes TEXT NOT NULL, 
	backend TEXT NOT NULL, 
	backend_version TEXT NOT NULL, 
	device_fingerprint TEXT NOT NULL, 
	threads INTEGER NOT NULL, 
	precision TEXT NOT NULL, 
	outcome TEXT NOT NULL, 
	source TEXT NOT NULL, 
	CONSTRAINT pk_cost_kinds PRIMARY KEY (id)
);
INSERT INTO "cost_kinds" VALUES(1080442072127341549,'','','example','1','5148ad1a0380e8ea',1,'fp32','ok','reported');
INSERT INTO "cost_kinds" VALUES(1371671439510762913,'MatMul+Relu','float32','onnxruntime','1.32.0','faeef6afe6537ed2',1,'fp32','ok','measured');
INSERT INTO "cost_kinds" VALUES(7079107621307307559,'','','example','1','3f4b949696092741',1,'fp32','ok','reported');
INSERT INTO "cost_kinds" VALUES(7406791747060266851,'MatMul','float32','c','5d24f073564829ad','faeef6afe6537ed2',1,'fp32','ok','measured');
INSERT INTO "cost_kinds" VALUES(8500353407455517944,'Relu','float32','onnxruntime','1.32.0','faeef6afe6537ed2',1,'fp32','ok','measured');
CREATE TABLE cost_stamps (
	prefix TEXT NOT NULL, 
	serial BIGINT NOT NULL, 
	stamp TEXT NOT NULL, 
	CONSTRAINT pk_cost_stamps PRIMARY KEY (prefix)
);
INSERT INTO "cost_stamps" VALUES('701',6,'9f5f6d6d79d91ef0');
INSERT INTO "cost_stamps" VALUES('6be',6,'9f5f6d6d79d91ef0');
INSERT INTO "cost_stamps" VALUES('5cd',6,'9f5f6d6d79d91ef0');
INSERT INTO "cost_stamps" VALUES('000',6,'9f5f6d6d79d91ef0');
INSERT INTO "cost_stamps" VALUES('111',6,'9f5f6d6d79d91ef0');
CREATE TABLE costs (
	id INTEGER NOT NULL, 
	"key" TEXT NOT NULL, 
	schedule TEXT NOT NULL, 
	graph_id TEXT NOT NULL, 
	outcome TEXT NOT NULL, 
	cost_ns BIGINT, 
	spread_ns BIGINT, 
	tolerance DOUBLE NOT NULL, 
	samples INTEGER NOT NULL, 
	detail TEXT NOT NULL, 
	backend TEXT NOT NULL, 
	backend_version TEXT NOT NULL, 
	ops TEXT NOT NULL, 
	signature TEXT NOT NULL, 
	family TEXT NOT NULL, 
	shapes TEXT NOT NULL, 
	flops BIGINT NOT NULL, 
	traffic_bytes BIGINT NOT NULL, 
	device_fingerprint TEXT NOT NULL, 
	threads INTEGER NOT NULL, 
	precision TEXT NOT NULL, 
	source TEXT NOT NULL, 
	job_id TEXT, 
	created_ms BIGINT NOT NULL, 
	expires_ms BIGINT, 
	kind BIGINT NOT NULL, 
	shape_bits BIGINT NOT NULL, 
	elements BIGINT NOT NULL, generator_digest TEXT DEFAULT '' NOT NULL, code_digest TEXT DEFAULT '' NOT NULL, features TEXT DEFAULT '{}' NOT NULL, 
	CONSTRAINT pk_costs PRIMARY KEY (id), 
	CONSTRAINT uq_costs_key_schedule_graph_id UNIQUE ("key", schedule, graph_id)
);
INSERT INTO "costs" VALUES(1,'701b712c509bb6629ccc4af1fd611085ba663d5219c8a22159544c737052901c','{}','','ok',11236,2294,0.0001,31,'','onnxruntime','1.32.0','MatMul+Relu','float32[2,8] -> float32[2,4]','','[[2,8],[8,4],[2,4]]',128,224,'faeef6afe6537ed2',1,'fp32','measured','84f75bf7c3b34b149704ac8d82b96d85',1798540744919,NULL,1371671439510762913,1468332085491550212,56,'','','{"version":1.0,"baseline":1.0,"place":0.0}');
INSERT INTO "costs" VALUES(2,'6be01b48baa5eeaa6d9107dcfe29b98aaacd3972dda01bc8010f62413fcf824d','{}','','ok',10115,1307,0.0001,31,'timed while other work used the device','onnxruntime','1.32.0','Relu','float32[2,4] -> float32[2,4]','elementwise','[[2,4],[2,4]]',0,64,'faeef6afe6537ed2',1,'fp32','measured','84f75bf7c3b34b149704ac8d82b96d85',1798540745034,NULL,8500353407455517944,1161946296047650816,16,'','','{"version":1.0,"family:elementwise":1.0,"stride":1.0,"columns":4.0,"window":1.0,"rows":2.0,"depth":0.0,"op:Relu":1.0,"elements":8.0,"input_bytes":32.0,"type:float32":64.0,"output_bytes":32.0,"place":0.0}');
INSERT INTO "costs" VALUES(3,'5cd3d2fb57c699a8da40a5b1f6117a6df5b8f618c77f92489604150f066e0d34','{"block_kb":256,"rows":2,"vectors":1}','','ok',60,421,0.0001,7,'timed while other work used the device','c','5d24f073564829ad','MatMul','float32[2,8] -> float32[2,4]','product','[[2,8],[8,4],[2,4]]',128,224,'faeef6afe6537ed2',1,'fp32','measured','84f75bf7c3b34b149704ac8d82b96d85',1798540745233,NULL,7406791747060266851,1468332085491550212,56,'eaf4191bffd8a75e','b1ee55050248d180','{"version":1.0,"family:product":1.0,"stride":1.0,"columns":4.0,"batch":1.0,"rows":2.0,"depth":8.0,"op:MatMul":1.0,"flops":128.0,"product_results":8.0,"input_bytes":64.0,"type:float32":224.0,"weight_bytes":128.0,"output_bytes":32.0,"place":0.0}');
INSERT INTO "costs" VALUES(4,'0000000000000000000000000000000000000000000000000000000000000000','null','','ok',1500,NULL,0.0,0,'','example','1','','','','[]',0,0,'3f4b949696092741',1,'fp32','reported',NULL,1798540750639,NULL,7079107621307307559,0,0,'','','{}');
CREATE TABLE devices (
	fingerprint TEXT NOT NULL, 
	kind TEXT NOT NULL, 
	model TEXT NOT NULL, 
	isa TEXT NOT NULL, 
	details TEXT NOT NULL, 
	CONSTRAINT pk_devices PRIMARY KEY (fingerprint)
);
INSERT INTO "devices" VALUES('faeef6afe6537ed2','cpu','AMD EPYC','avx512','{"machine":"x86_64","system":"Linux","processor":"vendor_id AuthenticAMD, cpu family 26, model 2, stepping 1","extensions":"avx512_bf16 avx512_vnni avx_vnni f16c","caches":"48K 32K 1024K 32768K"}');
INSERT INTO "devices" VALUES('3f4b949696092741','cpu','Example','avx2','{}');
INSERT INTO "devices" VALUES('5148ad1a0380e8ea','cpu','Withdrawn','avx2','{}');
CREATE TABLE graphs (
	id TEXT NOT NULL, 
	name TEXT NOT NULL, 
	model TEXT NOT NULL, 
	weights TEXT NOT NULL, 
	size BIGINT NOT NULL, 
	created_ms BIGINT NOT NULL, 
	CONSTRAINT pk_graphs PRIMARY KEY (id)
);
INSERT INTO "graphs" VALUES('cb8d0c21d84a33a57693fb11bc3038af0c6f74698461af2393e446624abce670','model.onnx','0cd081baf6bed15a320b53ef58049a9b4132881d24a08d76b1b5c48bee7fb771','{}',248,1798540741067);
CREATE TABLE job_events (
	id INTEGER NOT NULL, 
	job_id TEXT NOT NULL, 
	event TEXT NOT NULL, 
	data TEXT NOT NULL, 
	created_ms BIGINT NOT NULL, 
	CONSTRAINT pk_job_events PRIMARY KEY (id), 
	CONSTRAINT fk_job_events_job_id FOREIGN KEY(job_id) REFERENCES jobs (id) ON DELETE CASCADE
);
INSERT INTO "job_events" VALUES(1,'84f75bf7c3b34b149704ac8d82b96d85','state','{"state":"queued"}',1798540741193);
INSERT INTO "job_events" VALUES(2,'84f75bf7c3b34b149704ac8d82b96d85','state','{"state":"running"}',1798540741329);
INSERT INTO "job_events" VALUES(3,'84f75bf7c3b34b149704ac8d82b96d85','progress','{"stage":"prepare","message":"importing the model","done":null,"total":null,"best_us":null}',1798540741384);
INSERT INTO "job_events" VALUES(4,'84f75bf7c3b34b149704ac8d82b96d85','progress','{"stage":"prepare","message":"importing the model and running the reference","done":null,"total":null,"best_us":null}',1798540742862);
INSERT INTO "job_events" VALUES(5,'84f75bf7c3b34b149704ac8d82b96d85','progress','{"stage":"prepare","message":"enumerating candidates for 2 nodes","done":null,"total":null,"best_us":null}',1798540743102);
INSERT INTO "job_events" VALUES(6,'84f75bf7c3b34b149704ac8d82b96d85','progress','{"stage":"measure","message":"measuring baselines and fused kernels","done":1,"total":3,"best_us":null}',1798540744973);
INSERT INTO "job_events" VALUES(7,'84f75bf7c3b34b149704ac8d82b96d85','progress','{"stage":"measure","message":"measuring baselines and fused kernels","done":2,"total":3,"best_us":null}',1798540745059);
INSERT INTO "job_events" VALUES(8,'84f75bf7c3b34b149704ac8d82b96d85','progress','{"stage":"measure","message":"measuring baselines and fused kernels","done":3,"total":3,"best_us":null}',1798540745253);
INSERT INTO "job_events" VALUES(9,'84f75bf7c3b34b149704ac8d82b96d85','progress','{"stage":"search","message":"searching for the cheapest partitions and layouts","done":null,"total":null,"best_us":null}',1798540745338);
INSERT INTO "job_events" VALUES(10,'84f75bf7c3b34b149704ac8d82b96d85','progress','{"stage":"race","message":"checking onnxruntime on the whole model","done":null,"total":null,"best_us":10.175}',1798540745518);
INSERT INTO "job_events" VALUES(11,'84f75bf7c3b34b149704ac8d82b96d85','progress','{"stage":"race","message":"checking and profiling whole plans","done":null,"total":null,"best_us":10.175}',1798540745897);
INSERT INTO "job_events" VALUES(12,'84f75bf7c3b34b149704ac8d82b96d85','progress','{"stage":"race","message":"racing the plan against the baselines","done":null,"total":null,"best_us":10.175}',1798540746278);
INSERT INTO "job_events" VALUES(13,'84f75bf7c3b34b149704ac8d82b96d85','state','{"state":"succeeded"}',1798540747629);
CREATE TABLE jobs (
	number INTEGER NOT NULL, 
	id TEXT NOT NULL, 
	idempotency_key TEXT, 
	graph_id TEXT NOT NULL, 
	options TEXT NOT NULL, 
	state TEXT NOT NULL, 
	pool TEXT NOT NULL, 
	needs TEXT NOT NULL, 
	device_kind TEXT, 
	device_model TEXT, 
	device_fingerprint TEXT, 
	profile TEXT, 
	checkpoint TEXT, 
	next_task TEXT, 
	measuring_ns BIGINT NOT NULL, 
	worked_ns BIGINT NOT NULL, 
	progress TEXT, 
	result TEXT, 
	latency_ns BIGINT, 
	speedup DOUBLE, 
	measured INTEGER, 
	cached INTEGER, 
	setup TEXT, 
	"plan" TEXT, 
	explanation TEXT, 
	error TEXT, 
	bad_input BOOLEAN NOT NULL, 
	created_ms BIGINT NOT NULL, 
	started_ms BIGINT, 
	finished_ms BIGINT, graph_name TEXT DEFAULT '' NOT NULL, 
	CONSTRAINT pk_jobs PRIMARY KEY (number), 
	CONSTRAINT fk_jobs_graph_id FOREIGN KEY(graph_id) REFERENCES graphs (id), 
	CONSTRAINT uq_jobs_id UNIQUE (id), 
	CONSTRAINT uq_jobs_idempotency_key UNIQUE (idempotency_key)
);
INSERT INTO "jobs" VALUES(1,'84f75bf7c3b34b149704ac8d82b96d85','837b0a1e288e4f57abd3270aa4fde7da','cb8d0c21d84a33a57693fb11bc3038af0c6f74698461af2393e446624abce670','{"dims":{},"inputs":null,"device":null,"device_model":null,"threads":1,"precision":null,"tolerance":null,"budget":null,"backends":["c","onnxruntime"],"specs":[],"pins":{"dense":"c","act":"onnxruntime"},"excludes":{},"fresh":false,"layouts":{},"mesh":null,"placements":{},"memory_limit":null,"links":{}}','succeeded','private-30336cb5d3bf4de1a64d7f18fade6679','{"backends":["c","onnxruntime","c","onnxruntime"],"model":null}','cpu','AMD EPYC','faeef6afe6537ed2','7eba59a974a7ba66',NULL,NULL,1448405518,3897116719,'{"stage":"race","message":"racing the plan against the baselines","done":null,"total":null,"best_us":10.175}','{"latency_us":14.311000086308923,"spread_us":1.7220004338014405,"copies_us":null,"predicted_us":78.49700017846236,"predicted_source":"measured","sharding":null,"baselines":{"onnxruntime":8.93299966264749},"baseline_spreads_us":{"onnxruntime":0.9109999155043624},"max_error":0.0,"tolerance":0.0001,"candidates":3,"measured":3,"cached":0,"unmeasured":0,"outcomes":{"ok":3},"partitions":[{"backend":"c","rule_name":"c.MatMul","nodes":["dense"],"cost_us":0.812,"alone_us":0.06,"cost_key":"5cd3d2fb57c699a8da40a5b1f6117a6df5b8f618c77f92489604150f066e0d34","cost_source":"measured","schedule":{"block_kb":256,"rows":2,"vectors":1}},{"backend":"onnxruntime","rule_name":"onnxruntime.Relu","nodes":["act"],"cost_us":77.68500017846236,"alone_us":10.115,"cost_key":"6be01b48baa5eeaa6d9107dcfe29b98aaacd3972dda01bc8010f62413fcf824d","cost_source":"measured","schedule":{}}],"conversions":[],"layouts":{},"device":{"kind":"cpu","model":"AMD EPYC","isa":"avx512","details":{"machine":"x86_64","system":"Linux","processor":"vendor_id AuthenticAMD, cpu family 26, model 2, stepping 1","extensions":"avx512_bf16 avx512_vnni avx_vnni f16c","caches":"48K 32K 1024K 32768K"},"index":0,"cores":2},"backend_versions":{"c":"5d24f073564829ad","onnxruntime":"1.32.0"},"threads":1,"precision":"fp32","dims":{},"sizes":[],"raced":true,"budget_exhausted":false,"notes":["onnxruntime could not be the plan: a pin gives ''dense'' to c.","Passing over onnxruntime costs 5.4 us a run.","Other work disturbed the race and the timing of 2 of the plan''s 2 kernels; with the device idle, --fresh may find a faster plan."]}',14311,6.2420512953483453522e-01,3,0,'{"spread_us":1.7220004338014405,"device":{"kind":"cpu","model":"AMD EPYC","isa":"avx512","details":{"machine":"x86_64","system":"Linux","processor":"vendor_id AuthenticAMD, cpu family 26, model 2, stepping 1","extensions":"avx512_bf16 avx512_vnni avx_vnni f16c","caches":"48K 32K 1024K 32768K"},"index":0,"cores":2},"backend_versions":{"c":"5d24f073564829ad","onnxruntime":"1.32.0"},"threads":1,"precision":"fp32","dims":{},"sizes":[],"raced":true}','d7b1444d637caa0e48e3832630283a06b201504f55163a8076c03f24f83e9bb4','07c6fa14e7fbf2446f01179d6dd295481a6d15a60389ac548be1ac3fb70161ef',NULL,0,1798540741178,1798540741328,1798540747618,'model.onnx');
CREATE TABLE layouts (
	id INTEGER NOT NULL, 
	job_id TEXT NOT NULL, 
	graph_id TEXT NOT NULL, 
	device_fingerprint TEXT NOT NULL, 
	tensor TEXT NOT NULL, 
	shape TEXT NOT NULL, 
	axis_order TEXT NOT NULL, 
	layout TEXT NOT NULL, 
	mesh TEXT, 
	placement TEXT, 
	CONSTRAINT pk_layouts PRIMARY KEY (id), 
	CONSTRAINT fk_layouts_graph_id FOREIGN KEY(graph_id) REFERENCES graphs (id), 
	CONSTRAINT fk_layouts_job_id FOREIGN KEY(job_id) REFERENCES jobs (id) ON DELETE CASCADE
);
INSERT INTO "layouts" VALUES(1,'84f75bf7c3b34b149704ac8d82b96d85','cb8d0c21d84a33a57693fb11bc3038af0c6f74698461af2393e446624abce670','faeef6afe6537ed2','x','[2,8]','[0,1]','row_major',NULL,NULL);
INSERT INTO "layouts" VALUES(2,'84f75bf7c3b34b149704ac8d82b96d85','cb8d0c21d84a33a57693fb11bc3038af0c6f74698461af2393e446624abce670','faeef6afe6537ed2','h','[2,4]','[0,1]','row_major',NULL,NULL);
INSERT INTO "layouts" VALUES(3,'84f75bf7c3b34b149704ac8d82b96d85','cb8d0c21d84a33a57693fb11bc3038af0c6f74698461af2393e446624abce670','faeef6afe6537ed2','y','[2,4]','[0,1]','row_major',NULL,NULL);
CREATE TABLE reservations (
	"key" TEXT NOT NULL, 
	worker_id TEXT NOT NULL, 
	due_ms BIGINT NOT NULL, 
	CONSTRAINT pk_reservations PRIMARY KEY ("key")
);
CREATE TABLE specs (
	id INTEGER NOT NULL, 
	name TEXT NOT NULL, 
	version INTEGER NOT NULL, 
	spec TEXT NOT NULL, 
	created_ms BIGINT NOT NULL, 
	CONSTRAINT pk_specs PRIMARY KEY (id), 
	CONSTRAINT uq_specs_name_version UNIQUE (name, version)
);
INSERT INTO "specs" VALUES(1,'example',1,'{"name":"example","rule":{"rule":"pattern","name":"","pattern":"Relu(_)","where":[]},"external":false}',1798540750620);
CREATE TABLE tasks (
	id INTEGER NOT NULL, 
	job_id TEXT NOT NULL, 
	kind TEXT NOT NULL, 
	payload TEXT, 
	state TEXT NOT NULL, 
	attempt INTEGER NOT NULL, 
	losses INTEGER NOT NULL, 
	resends INTEGER NOT NULL, 
	worker_id TEXT, 
	awaited_key TEXT, 
	queued_ms BIGINT NOT NULL, 
	due_ms BIGINT NOT NULL, 
	CONSTRAINT pk_tasks PRIMARY KEY (id), 
	CONSTRAINT fk_tasks_job_id FOREIGN KEY(job_id) REFERENCES jobs (id) ON DELETE CASCADE
);
INSERT INTO "tasks" VALUES(1,'84f75bf7c3b34b149704ac8d82b96d85','prepare',NULL,'done',1,0,0,'a4861e2544804e1598e2a2e99c1cf79a',NULL,1798540741201,1798540761316);
INSERT INTO "tasks" VALUES(2,'84f75bf7c3b34b149704ac8d82b96d85','measure',NULL,'done',1,0,0,'a4861e2544804e1598e2a2e99c1cf79a',NULL,1798540743667,1798540764854);
INSERT INTO "tasks" VALUES(3,'84f75bf7c3b34b149704ac8d82b96d85','search',NULL,'done',1,0,0,'a4861e2544804e1598e2a2e99c1cf79a',NULL,1798540745276,1798540765324);
INSERT INTO "tasks" VALUES(4,'84f75bf7c3b34b149704ac8d82b96d85','race',NULL,'done',1,0,0,'a4861e2544804e1598e2a2e99c1cf79a',NULL,1798540745426,1798540765467);
CREATE TABLE tokens (
	id TEXT NOT NULL, 
	digest TEXT NOT NULL, 
	role TEXT NOT NULL, 
	name TEXT NOT NULL, 
	requests_per_minute INTEGER NOT NULL, 
	created_ms BIGINT NOT NULL, 
	CONSTRAINT pk_tokens PRIMARY KEY (id), 
	CONSTRAINT uq_tokens_digest UNIQUE (digest)
);
INSERT INTO "tokens" VALUES('337d62e9f396','6fdb5d28cc8d0830435bc5e5fcb13c15156bf100f9f478f4a39afaefd8f2f78c','read','example',60000,1798540750625);
CREATE TABLE verdicts (
	"key" TEXT NOT NULL, 
	verdict TEXT NOT NULL, 
	device_fingerprint TEXT NOT NULL, 
	job_id TEXT NOT NULL, 
	created_ms BIGINT NOT NULL, 
	CONSTRAINT pk_verdicts PRIMARY KEY ("key")
);
INSERT INTO "verdicts" VALUES('995872010132dc5aa29bf7c57e8ed70e1e18593bfd28bc90c0a1d152905756c4','{"winner":{"partitions":[{"implementation":{"kind":"partition","backend":"c","rule_name":"c.MatMul","nodes":[0],"layouts":[null,null],"key":"5cd3d2fb57c699a8da40a5b1f6117a6df5b8f618c77f92489604150f066e0d34","tensor":""},"schedule":{"block_kb":256,"rows":2,"vectors":1},"cost_us":0.06,"measured":true},{"implementation":{"kind":"partition","backend":"onnxruntime","rule_name":"onnxruntime.Relu","nodes":[1],"layouts":[null,null],"key":"6be01b48baa5eeaa6d9107dcfe29b98aaacd3972dda01bc8010f62413fcf824d","tensor":""},"schedule":{},"cost_us":10.115,"measured":true}],"conversions":[],"orders":[],"in_place":false,"wide_products":false,"side_by_side":false},"timing":{"median_us":14.311000086308923,"spread_us":1.7220004338014405,"samples":4610,"disturbed":true},"in_plan_us":{"5cd3d2fb57c699a8da40a5b1f6117a6df5b8f618c77f92489604150f066e0d34":0.812,"6be01b48baa5eeaa6d9107dcfe29b98aaacd3972dda01bc8010f62413fcf824d":77.68500017846236},"copies_us":null,"baselines":{"onnxruntime":{"median_us":8.93299966264749,"spread_us":0.9109999155043624,"samples":7193,"disturbed":true}},"candidates":3,"outcomes":{"ok":3},"merged":[],"graph_id":"cb8d0c21d84a33a57693fb11bc3038af0c6f74698461af2393e446624abce670","notes":["onnxruntime could not be the plan: a pin gives ''dense'' to c.","Passing over onnxruntime costs 5.4 us a run.","Other work disturbed the race and the timing of 2 of the plan''s 2 kernels; with the device idle, --fresh may find a faster plan."],"first_cover":{"identity":"3c03e14fe2e2141d074fd6a7428a239055925e25cc7baf43a3a29355bffe1c16","threads":1,"precision":"fp32","total_us":10.175}}','faeef6afe6537ed2','84f75bf7c3b34b149704ac8d82b96d85',1798540747616);
CREATE TABLE withdrawals (
	subject TEXT NOT NULL, 
	until_ms BIGINT NOT NULL, 
	CONSTRAINT pk_withdrawals PRIMARY KEY (subject)
);
INSERT INTO "withdrawals" VALUES('5148ad1a0380e8ea',1798540750679);
CREATE TABLE workers (
	id TEXT NOT NULL, 
	pool TEXT NOT NULL, 
	host TEXT NOT NULL, 
	pid INTEGER NOT NULL, 
	device_fingerprint TEXT NOT NULL, 
	profile TEXT NOT NULL, 
	offer TEXT NOT NULL, 
	fault TEXT, 
	retired BOOLEAN NOT NULL, 
	started_ms BIGINT NOT NULL, 
	seen_ms BIGINT NOT NULL, 
	CONSTRAINT pk_workers PRIMARY KEY (id), 
	CONSTRAINT fk_workers_device_fingerprint FOREIGN KEY(device_fingerprint) REFERENCES devices (fingerprint)
);
INSERT INTO "workers" VALUES('a4861e2544804e1598e2a2e99c1cf79a','private-30336cb5d3bf4de1a64d7f18fade6679','example',10498,'faeef6afe6537ed2','7eba59a974a7ba66','{"device":{"kind":"cpu","model":"AMD EPYC","isa":"avx512","details":{"machine":"x86_64","system":"Linux","processor":"vendor_id AuthenticAMD, cpu family 26, model 2, stepping 1","extensions":"avx512_bf16 avx512_vnni avx_vnni f16c","caches":"48K 32K 1024K 32768K"},"index":0,"cores":2},"backends":[{"name":"c","version":"5d24f073564829ad","unavailable":null},{"name":"cublas","version":null,"unavailable":"runs only on cuda devices"},{"name":"cudnn","version":null,"unavailable":"runs only on cuda devices"},{"name":"cupy","version":null,"unavailable":"runs only on cuda devices"},{"name":"onnxruntime","version":"1.32.0","unavailable":null},{"name":"openvino","version":"2026.5.1","unavailable":null}],"cuda_unavailable":"no GPU can be used: the NVIDIA driver is missing, or too old for CUDA 13; install release 580 or later, or use --device cpu"}',NULL,1,1798540739850,1798540748067);
CREATE INDEX ix_jobs_graph_id_number ON jobs (graph_id, number);
CREATE INDEX ix_jobs_state_number ON jobs (state, number);
CREATE INDEX ix_tasks_job_id_state ON tasks (job_id, state);
CREATE INDEX ix_tasks_state_due_ms ON tasks (state, due_ms);
CREATE INDEX ix_job_events_job_id_id ON job_events (job_id, id);
CREATE INDEX ix_costs_key_source_cost_ns_outcome ON costs ("key", source, cost_ns, outcome);
CREATE INDEX ix_costs_id_kind_shape_bits ON costs (id, kind, shape_bits);
CREATE INDEX ix_costs_kind_elements ON costs (kind, elements);
CREATE INDEX ix_costs_job_id ON costs (job_id);
CREATE INDEX ix_cost_stamps_serial ON cost_stamps (serial);
CREATE INDEX ix_layouts_graph_id ON layouts (graph_id);
CREATE INDEX ix_layouts_job_id ON layouts (job_id);
CREATE INDEX ix_jobs_graph_name ON jobs (graph_name);
COMMIT;
